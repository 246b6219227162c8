// Tensors that are bound once and used by many runs. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_IO_BINDING_HPP
#define LANEWAY_ONNXRUNTIME_IO_BINDING_HPP

#include <laneway/onnxruntime/value.hpp>

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {
namespace detail {

struct Slot {
  std::string name;
  Value value;
  std::optional<MemoryInfo> allocate_in =
      std::nullopt;  // for an output that a run allocates, unless `value` has its shape
};

}  // namespace detail

// Runs read the bound inputs as they are then, and write into the outputs of the run before where those fit. One thread
// may use a binding at a time.
class IoBinding {
 public:
  explicit IoBinding(std::nullptr_t) {}
  explicit IoBinding(Session& session);

  void BindInput(const char* name, const Value& value) { bind(state().inputs, {name, value}); }
  void BindOutput(const char* name, const Value& value) { bind(state().outputs, {name, value}); }
  void BindOutput(const char* name, const MemoryInfo& info) { bind(state().outputs, {name, nullptr, info}); }
  void ClearBoundInputs() { state().inputs.clear(); }
  void ClearBoundOutputs() { state().outputs.clear(); }

  std::vector<std::string> GetOutputNames() const {
    std::vector<std::string> names;
    for (const detail::Slot& output : state().outputs) names.push_back(output.name);
    return names;
  }

  std::vector<Value> GetOutputValues() const {
    std::vector<Value> values;
    for (const detail::Slot& output : state().outputs) values.push_back(output.value);
    return values;
  }

  std::vector<std::string> GetOutputNames(const Allocator& /*allocator*/) const { return GetOutputNames(); }
  std::vector<Value> GetOutputValues(const Allocator& /*allocator*/) const { return GetOutputValues(); }

  // Waits for the whole GPU, if any input is in memory that a stream could be writing.
  void SynchronizeInputs() {
    for (const detail::Slot& input : state().inputs) {
      if (input.value.GetTensorMemoryInfo().memory() != laneway::Memory::Host) {
        return detail::translated([&] { state().runtime.synchronize(); });
      }
    }
  }

  // Waits for the latest run, and throws its error.
  void SynchronizeOutputs() {
    if (const auto ticket = std::exchange(state().ticket, std::nullopt)) detail::translated([&] { ticket->wait(); });
  }

 private:
  friend class Session;

  struct State {
    explicit State(laneway::Runtime sessions_runtime) : runtime(std::move(sessions_runtime)) {}

    laneway::Runtime runtime;
    std::vector<detail::Slot> inputs;
    std::vector<detail::Slot> outputs;
    std::optional<laneway::Ticket> ticket;  // of a run that did not wait
  };

  static void bind(std::vector<detail::Slot>& slots, detail::Slot slot) {
    for (detail::Slot& bound : slots) {
      if (bound.name != slot.name) continue;
      bound = std::move(slot);
      return;
    }
    slots.push_back(std::move(slot));
  }

  State& state() const { return detail::held(state_, "IoBinding"); }

  std::unique_ptr<State> state_;
};

}  // namespace on_laneway
}  // namespace Ort

#endif
