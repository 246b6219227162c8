// Ort::Session. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_SESSION_HPP
#define LANEWAY_ONNXRUNTIME_SESSION_HPP

#include <algorithm>
#include <cstring>
#include <laneway/onnxruntime/io_binding.hpp>
#include <laneway/onnxruntime/placement.hpp>
#include <set>

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {

// As in ONNX Runtime, the list says what was built in, not whether there is a GPU.
inline std::vector<std::string> GetAvailableProviders() { return {"CUDAExecutionProvider", "CPUExecutionProvider"}; }
inline std::string GetVersionString() { return "laneway " + std::string(laneway::version()); }

// Any number of threads may run one session. Sessions on one device share a runtime, and so the weights of one model.
class Session {
 public:
  explicit Session(std::nullptr_t) {}

  Session(const Env& /*env*/, const ORTCHAR_T* path, const SessionOptions& options) {
    load(std::filesystem::path(path), options);
  }

  Session(const Env& /*env*/, const void* bytes, size_t size, const SessionOptions& options) {
    load(std::span(static_cast<const std::byte*>(bytes), size), options);
  }

  explicit operator bool() const { return placed_ != nullptr; }

  // Laneway's own: the way to stats(), warm() and the rest of laneway.hpp.
  const laneway::Runtime& GetLanewayRuntime() const { return placed().runtime; }
  const laneway::Model& GetLanewayModel() const { return placed().model; }

  size_t GetInputCount() const { return inputs().size(); }
  size_t GetOutputCount() const { return outputs().size(); }
  std::vector<std::string> GetInputNames() const { return names_of(inputs()); }
  std::vector<std::string> GetOutputNames() const { return names_of(outputs()); }
  TypeInfo GetInputTypeInfo(size_t index) const { return type_of(at(inputs(), index)); }
  TypeInfo GetOutputTypeInfo(size_t index) const { return type_of(at(outputs(), index)); }

  AllocatedStringPtr GetInputNameAllocated(size_t index, const Allocator& /*allocator*/) const {
    return copy_of(at(inputs(), index).name);
  }

  AllocatedStringPtr GetOutputNameAllocated(size_t index, const Allocator& /*allocator*/) const {
    return copy_of(at(outputs(), index).name);
  }

  std::vector<Value> Run(const RunOptions& options, const char* const* input_names, const Value* input_values,
                         size_t input_count, const char* const* output_names, size_t output_count) const {
    std::vector<Value> results(output_count);
    Run(options, input_names, input_values, input_count, output_names, results.data(), output_count);
    return results;
  }

  // Writes into the given outputs. Those that are empty are allocated in host memory.
  void Run(const RunOptions& options, const char* const* input_names, const Value* input_values, size_t input_count,
           const char* const* output_names, Value* output_values, size_t output_count) const {
    std::vector<detail::Slot> given(input_count);
    for (size_t i = 0; i < input_count; ++i) given[i] = {input_names[i], input_values[i]};

    // An output that is asked for again is computed once.
    std::vector<detail::Slot> wanted;
    std::vector<size_t> slots(output_count);
    for (size_t i = 0; i < output_count; ++i) {
      const Value& value = output_values[i];
      const auto serves = [&](const detail::Slot& slot) {
        return slot.name == output_names[i] && (!value || (is_on_host(value) && is_on_host(slot.value)));
      };
      slots[i] = static_cast<size_t>(std::ranges::find_if(wanted, serves) - wanted.begin());
      if (slots[i] < wanted.size()) continue;
      wanted.push_back({output_names[i], value});
      if (!value) wanted.back().allocate_in = MemoryInfo(nullptr);
    }
    detail::translated([&] { return run(options, given, wanted); });
    for (size_t i = 0; i < output_count; ++i) {
      const Value& result = wanted[slots[i]].value;
      if (output_values[i]) {
        copy(result.tensor(), output_values[i].tensor());
      } else {
        output_values[i] = result;
      }
    }
  }

  void Run(const RunOptions& options, const IoBinding& binding) const {
    IoBinding::State& bound = binding.state();
    bound.ticket = detail::translated([&] { return run(options, bound.inputs, bound.outputs); });
  }

 private:
  friend class Allocator;
  using Declared = std::vector<laneway::TensorInfo>;

  template <typename Source>
  void load(const Source& source, const SessionOptions& options) {
    placed_ =
        detail::translated([&] { return detail::place(source, options.cuda_, options.model_, options.may_use_cpu_); });
    for (const Declared* declared : {&inputs(), &outputs()}) {
      for (const laneway::TensorInfo& info : *declared) check_fits_a_value(info);
    }
    if (options.cuda_) stream_ = options.cuda_->user_compute_stream;
  }

  static void check_fits_a_value(const laneway::TensorInfo& info) {
    if (info.dtype <= laneway::DType::BFloat16 && info.dtype != laneway::DType::String) return;
    throw Exception("\"" + info.name + "\" is of type " + std::string(laneway::name_of(info.dtype)) +
                        ", which Ort::Value cannot hold here; run this model through laneway.hpp",
                    ORT_NOT_IMPLEMENTED);
  }

  const detail::Placement& placed() const { return detail::held(placed_, "Session"); }
  const Declared& inputs() const { return GetLanewayModel().inputs(); }
  const Declared& outputs() const { return GetLanewayModel().outputs(); }

  static const laneway::TensorInfo& at(const Declared& declared, size_t index) {
    if (index < declared.size()) return declared[index];
    throw Exception("index " + std::to_string(index) + " is out of range for " + std::to_string(declared.size()),
                    ORT_FAIL);
  }

  static std::vector<std::string> names_of(const Declared& declared) {
    std::vector<std::string> names;
    for (const laneway::TensorInfo& info : declared) names.push_back(info.name);
    return names;
  }

  static TypeInfo type_of(const laneway::TensorInfo& info) {
    return TypeInfo(TensorTypeAndShapeInfo(info.dtype, info.shape.value_or(laneway::Shape()), info.dim_names));
  }

  static AllocatedStringPtr copy_of(const std::string& name) {
    AllocatedStringPtr copy = std::make_unique<char[]>(name.size() + 1);
    name.copy(copy.get(), name.size());
    return copy;
  }

  laneway::Memory reachable(const MemoryInfo& info) const {
    if (info.memory() != laneway::Memory::Device || placed().on_gpu) return info.memory();
    throw Exception("Cuda memory cannot be used: the session runs on " + GetLanewayRuntime().device(),
                    ORT_INVALID_ARGUMENT);
  }

  laneway::Memory memory_of(const detail::Slot& slot) const {
    return reachable(slot.allocate_in.value_or(slot.value.info_));
  }

  static bool is_on_host(const Value& value) { return value.info_.memory() == laneway::Memory::Host; }

  static void copy(const laneway::Tensor& from, const laneway::Tensor& to) {
    if (from.dtype() != to.dtype() || from.bytes() != to.bytes()) {
      throw Exception("an output is given twice, with different types or sizes", ORT_INVALID_ARGUMENT);
    }
    if (from.bytes() > 0 && from.data() != to.data()) std::memcpy(to.data(), from.data(), from.bytes());
  }

  // ONNX Runtime takes shape [1] where the model declares a scalar.
  static laneway::Tensor as_declared(const detail::Slot& slot, const Declared& declared) {
    const laneway::Tensor& tensor = slot.value.tensor();
    const auto is_scalar = [&](const laneway::TensorInfo& info) {
      return info.shape && info.shape->empty() && info.name == slot.name;
    };
    if (std::ranges::none_of(declared, is_scalar)) return tensor;
    const bool is_one = std::ranges::all_of(tensor.shape(), [](int64_t size) { return size == 1; });
    return is_one ? laneway::Tensor::wrap(tensor.data(), tensor.dtype(), {}) : tensor;
  }

  // An output keeps the memory that an earlier run gave it, unless its shape has changed. `result` is in `memory`.
  void adopt(detail::Slot& output, const laneway::Tensor& result, laneway::Memory memory) const {
    if (output.value && as_declared(output, outputs()).shape() == result.shape()) return;
    if (!output.allocate_in)
      throw Exception("output \"" + output.name + "\" is bound in another shape than its result", ORT_INVALID_ARGUMENT);
    laneway::Tensor kept = result;
    if (memory_of(output) != memory) {
      kept = GetLanewayRuntime().allocate(memory_of(output), result.dtype(), result.shape());
      memory == laneway::Memory::Device ? placed().copy_on_gpu(result, kept) : copy(result, kept);
    }
    output.value = Value(kept, *output.allocate_in);
  }

  // Gives the ticket of a run that it did not wait for.
  std::optional<laneway::Ticket> run(const RunOptions& options, const std::vector<detail::Slot>& given,
                                     std::vector<detail::Slot>& wanted) const {
    const auto terminated = [] { return Exception("Exiting due to terminate flag being set to true.", ORT_FAIL); };
    if (options.terminate_.value) throw terminated();
    if (wanted.empty()) throw Exception("At least one output should be requested.", ORT_INVALID_ARGUMENT);

    laneway::RequestOptions request{.should_cancel = [&] { return options.terminate_.value.load(); }};
    laneway::Tensors sources;
    laneway::Tensors targets;
    std::set<laneway::Memory> memories;
    bool allocates = false;
    for (const detail::Slot& input : given) {
      memories.insert(memory_of(input));
      sources.add(input.name, as_declared(input, inputs()));
    }
    for (const detail::Slot& output : wanted) {
      memories.insert(memory_of(output));
      if (output.value || !output.allocate_in) targets.add(output.name, as_declared(output, outputs()));
      if (!output.allocate_in) continue;
      allocates = true;
      request.output_memory = std::max(request.output_memory, memory_of(output));
      if (output.value) request.reallocate_outputs = true;
    }

    // A stream cannot be at work on ordinary host memory, so such a run needs no order and can join a batch.
    const bool is_all_on_host = *memories.rbegin() == laneway::Memory::Host;
    const std::optional<void*> stream = is_all_on_host ? std::nullopt : options.stream_ ? options.stream_ : stream_;
    laneway::Tensors results;
    try {
      if (stream) {
        if (allocates) request.output_memory = std::max(request.output_memory, laneway::Memory::Pinned);
        laneway::Ticket ticket = GetLanewayModel().enqueue(*stream, sources, targets, request);
        // The next run may give allocated memory back to its pool.
        if (!options.waits_ && !allocates && !memories.contains(laneway::Memory::Host)) return ticket;
        ticket.wait();
        results = ticket.outputs();
      } else {
        results = GetLanewayModel().run(sources, targets, request);
      }
    } catch (const laneway::Cancelled&) {
      throw terminated();
    }
    for (detail::Slot& output : wanted) adopt(output, results[output.name], request.output_memory);
    return std::nullopt;
  }

  std::unique_ptr<detail::Placement> placed_;
  std::optional<void*> stream_;
};

inline Allocator::Allocator(const Session& session, const MemoryInfo& info)
    : runtime_(session.GetLanewayRuntime()), info_(info) {
  session.reachable(info);
}

inline IoBinding::IoBinding(Session& session) : state_(std::make_unique<State>(session.GetLanewayRuntime())) {}

}  // namespace on_laneway
}  // namespace Ort

#endif
