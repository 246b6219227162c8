// Which runtime a session's model goes to. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_PLACEMENT_HPP
#define LANEWAY_ONNXRUNTIME_PLACEMENT_HPP

#include <cstdlib>
#include <laneway/onnxruntime/options.hpp>

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {
namespace detail {

inline std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

// The N of "cuda:N".
inline std::optional<int> gpu_ordinal(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (!device.starts_with(kPrefix)) return std::nullopt;
  return number<int>("the GPU's number", device.substr(kPrefix.size()));
}

// The runtime of all the sessions on one device. Its budget is the sum of their limits.
inline laneway::Runtime shared_runtime(const std::string& device, const OrtCUDAProviderOptionsV2& cuda) {
  constexpr uint64_t kUnlimited = uint64_t{1} << 48U;  // beyond any GPU, as ONNX Runtime's default is
  laneway::RuntimeOptions options{
      .device = device, .shared = true, .memory_share = cuda.gpu_mem_limit < kUnlimited ? cuda.gpu_mem_limit : 0};
  const std::string id = std::to_string(cuda.device_id);
  if (device == "cuda") options.device += ":" + id;
  if (device == "ort:CUDA") options.provider_options["device_id"] = id;
  return laneway::Runtime(options);
}

struct Placement {
  template <typename Source>
  Placement(const std::string& device, const OrtCUDAProviderOptionsV2& cuda, const Source& source,
            const laneway::ModelOptions& options)
      : runtime(shared_runtime(device, cuda)),
        model(runtime.load(source, options)),
        on_gpu(runtime.device().starts_with("cuda")) {}

  // Between tensors of one size, of which one is on the GPU. It waits for the copy.
  void copy_on_gpu(const laneway::Tensor& from, const laneway::Tensor& to) const {
    using laneway::detail::check;
    const int gpu = gpu_ordinal(runtime.device()).value_or(0);
    void* stream = nullptr;
    check(laneway_stream_acquire(gpu, &stream));
    laneway_ticket* end = nullptr;
    laneway_status status = laneway_stream_copy(gpu, stream, to.handle(), from.handle());
    if (status == LANEWAY_OK) status = laneway_stream_mark(gpu, stream, &end);
    if (status == LANEWAY_OK) status = laneway_ticket_wait(end);
    laneway_ticket_release(end);
    laneway_stream_release(gpu, stream);
    check(status);
  }

  laneway::Runtime runtime;
  laneway::Model model;
  bool on_gpu;
};

// ONNX Runtime's CUDA provider may have the operators that the engine lacks. If not, only they go to the CPU or,
// failing that, the whole model does.
template <typename Source>
std::unique_ptr<Placement> place(const Source& source, const std::optional<OrtCUDAProviderOptionsV2>& cuda,
                                 laneway::ModelOptions options, bool may_use_cpu) {
  OrtCUDAProviderOptionsV2 provider = cuda.value_or(OrtCUDAProviderOptionsV2{});
  const std::string device = environment("LANEWAY_DEVICE").value_or(cuda ? "cuda" : "cpu");
  provider.device_id = gpu_ordinal(device).value_or(provider.device_id);
  options.precision = provider.use_tf32 ? "default" : "fp32";
  options.fallback = false;
  options.late_fallback = may_use_cpu;
  std::string refusal;
  laneway_status status = LANEWAY_OK;
  try {
    return std::make_unique<Placement>(device, provider, source, options);
  } catch (const laneway::Error& error) {
    // ONNX Runtime has the last word on what is invalid.
    status = error.status();
    if (status != LANEWAY_UNSUPPORTED && status != LANEWAY_INVALID_MODEL) throw;
    if (device == "cpu" || device.starts_with("ort:")) throw;
    refusal = error.what();
  }

  std::string last_problem;
  for (const std::string& fallback : {std::string("ort:CUDA"), device, std::string("cpu")}) {
    if (fallback == "ort:CUDA" ? device == "reference" : !may_use_cpu) continue;
    options.fallback = fallback == device;  // loading then names the operators
    try {
      auto placed = std::make_unique<Placement>(fallback, provider, source, options);
      if (!options.fallback)
        warn_once("running a model with ONNX Runtime on " + fallback + ", since Laneway's engine cannot: " + refusal);
      return placed;
    } catch (const laneway::Error& error) {
      last_problem = "\nNor can " + fallback + " run it: " + error.what();
    }
  }
  throw laneway::Error(status, refusal + last_problem);
}

}  // namespace detail
}  // namespace on_laneway
}  // namespace Ort

#endif
