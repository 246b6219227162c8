// Tensors that are bound once and used by many runs. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_IO_BINDING_HPP
#define LANEWAY_ONNXRUNTIME_IO_BINDING_HPP

#include <laneway/onnxruntime/value.hpp>

#if __has_include(<dlfcn.h>)
#include <dlfcn.h>
#endif

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {
namespace detail {

#if __has_include(<dlfcn.h>)
// Waits for all the streams of a GPU's primary context, through the driver that the runtime has loaded.
inline void synchronize_gpu(int ordinal) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto call = [](const char* name, auto... arguments) {
    return reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(driver, name))(arguments...);
  };
  int device = 0;
  void* context = nullptr;
  int status = call("cuDeviceGet", &device, ordinal);
  if (status == 0) status = call("cuDevicePrimaryCtxRetain", &context, device);
  if (status == 0) {
    status = call("cuCtxPushCurrent_v2", context);
    if (status == 0) {
      // The wait is refused while another thread captures a graph, which takes Laneway about a millisecond.
      constexpr int kRefusedDuringCapture = 900;
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
      do {
        status = call("cuCtxSynchronize");
      } while (status == kRefusedDuringCapture && std::chrono::steady_clock::now() < deadline);
      call("cuCtxPopCurrent_v2", &context);
    }
    call("cuDevicePrimaryCtxRelease_v2", device);
  }
  if (status != 0) throw Exception("cannot wait for the GPU: CUDA error " + std::to_string(status), ORT_EP_FAIL);
}
#else
inline void synchronize_gpu(int /*ordinal*/) {
  throw Exception("SynchronizeInputs is not offered on this system; call cudaDeviceSynchronize", ORT_NOT_IMPLEMENTED);
}
#endif

struct Slot {
  std::string name;
  Value value;
  std::optional<MemoryInfo> allocate_in = std::nullopt;  // for an output that each run allocates
};

}  // namespace detail

// Runs read the bound inputs as they are then. One thread may use a binding at a time.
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
      if (state().gpu && input.value.GetTensorMemoryInfo().memory() != laneway::Memory::Host) {
        return detail::synchronize_gpu(*state().gpu);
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
    std::optional<int> gpu;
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
