// The environment, and the options of sessions, runs and the CUDA provider. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_OPTIONS_HPP
#define LANEWAY_ONNXRUNTIME_OPTIONS_HPP

#include <atomic>
#include <cstring>
#include <laneway/onnxruntime/keys.hpp>
#include <unordered_map>

struct OrtArenaCfg;

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {

struct OrtCUDAProviderOptions {
  int device_id = 0;
  OrtCudnnConvAlgoSearch cudnn_conv_algo_search = OrtCudnnConvAlgoSearchExhaustive;
  size_t gpu_mem_limit = SIZE_MAX;
  int arena_extend_strategy = 0;
  int do_copy_in_default_stream = 1;
  int has_user_compute_stream = 0;
  void* user_compute_stream = nullptr;
  OrtArenaCfg* default_memory_arena_cfg = nullptr;
  int tunable_op_enable = 0;
  int tunable_op_tuning_enable = 0;
  int tunable_op_max_tuning_duration_ms = 0;
};

// Those of the CUDA provider's options that have a meaning here.
struct OrtCUDAProviderOptionsV2 {
  int device_id = 0;
  size_t gpu_mem_limit = SIZE_MAX;
  std::optional<void*> user_compute_stream = std::nullopt;
  bool use_tf32 = true;

  void set(std::string_view key, std::string_view value) {
    if (key == "device_id") device_id = detail::number<int>(key, value);
    if (key == "gpu_mem_limit") gpu_mem_limit = detail::number<size_t>(key, value);
    if (key == "use_tf32") use_tf32 = detail::number<int>(key, value) != 0;
    if (key == "user_compute_stream") set(key, reinterpret_cast<void*>(detail::number<uintptr_t>(key, value)));
    detail::check_key("CUDA provider option", key, detail::kCudaKeys);
  }

  void set(std::string_view key, void* value) {
    if (key == "user_compute_stream") user_compute_stream = value;
    detail::check_key("CUDA provider option", key, detail::kCudaKeys);
  }
};

class CUDAProviderOptions {
 public:
  void Update(const std::unordered_map<std::string, std::string>& options) {
    for (const auto& [key, value] : options) options_.set(key, value);
  }
  void UpdateWithValue(const char* key, void* value) { options_.set(key, value); }
  const OrtCUDAProviderOptionsV2& operator*() const { return options_; }

 private:
  OrtCUDAProviderOptionsV2 options_;
};

// Of the C API, what programs use to fill in the CUDA provider's options.
struct OrtApi {
  static OrtStatus* CreateCUDAProviderOptions(OrtCUDAProviderOptionsV2** options) {
    *options = new OrtCUDAProviderOptionsV2;
    return nullptr;
  }
  static OrtStatus* UpdateCUDAProviderOptions(OrtCUDAProviderOptionsV2* options, const char* const* keys,
                                              const char* const* values, size_t count) {
    for (size_t i = 0; i < count; ++i) options->set(keys[i], values[i]);
    return nullptr;
  }
  static OrtStatus* UpdateCUDAProviderOptionsWithValue(OrtCUDAProviderOptionsV2* options, const char* key,
                                                       void* value) {
    options->set(key, value);
    return nullptr;
  }
  static void ReleaseCUDAProviderOptions(OrtCUDAProviderOptionsV2* options) { delete options; }
};

inline const OrtApi& GetApi() {
  static constexpr OrtApi kApi;
  return kApi;
}

// Laneway has one set of threads for a process, and LANEWAY_LOG sets how much it says.
struct Env {
  explicit Env(std::nullptr_t) {}
  Env(OrtLoggingLevel /*level*/ = ORT_LOGGING_LEVEL_WARNING, const char* /*id*/ = "") {}
  Env& DisableTelemetryEvents() { return *this; }
  Env& UpdateEnvWithCustomLogLevel(OrtLoggingLevel /*level*/) { return *this; }
};

class SessionOptions {
 public:
  SessionOptions() = default;
  explicit SessionOptions(std::nullptr_t) {}
  SessionOptions Clone() const { return *this; }

  SessionOptions& AppendExecutionProvider_CUDA(const OrtCUDAProviderOptions& options) {
    cuda_ = {.device_id = options.device_id, .gpu_mem_limit = options.gpu_mem_limit};
    if (options.has_user_compute_stream != 0) cuda_->user_compute_stream = options.user_compute_stream;
    return *this;
  }

  SessionOptions& AppendExecutionProvider_CUDA_V2(const OrtCUDAProviderOptionsV2& options) {
    cuda_ = options;
    return *this;
  }

  SessionOptions& SetDeterministicCompute(bool value) {
    model_.deterministic = value;
    return *this;
  }

  SessionOptions& AddConfigEntry(const char* key, const char* value) {
    detail::check_session_key(key);
    if (std::string_view(key) == kOrtSessionOptionsDisableCPUEPFallback) may_use_cpu_ = std::string_view(value) != "1";
    if (std::string_view(key) == kOrtSessionOptionsModelExternalInitializersFileFolderPath) {
      model_.external_data_folder = std::u8string(value, value + std::strlen(value));
    }
    return *this;
  }

  // These tune what Laneway decides by itself.
  SessionOptions& SetIntraOpNumThreads(int /*count*/) { return *this; }
  SessionOptions& SetInterOpNumThreads(int /*count*/) { return *this; }
  SessionOptions& DisablePerSessionThreads() { return *this; }
  SessionOptions& SetExecutionMode(ExecutionMode /*mode*/) { return *this; }
  SessionOptions& SetGraphOptimizationLevel(GraphOptimizationLevel /*level*/) { return *this; }
  SessionOptions& EnableCpuMemArena() { return *this; }
  SessionOptions& DisableCpuMemArena() { return *this; }
  SessionOptions& EnableMemPattern() { return *this; }
  SessionOptions& DisableMemPattern() { return *this; }
  SessionOptions& DisableProfiling() { return *this; }
  SessionOptions& SetLogId(const char* /*id*/) { return *this; }
  SessionOptions& SetLogSeverityLevel(int /*level*/) { return *this; }

  SessionOptions& EnableProfiling(const ORTCHAR_T* /*prefix*/) {
    detail::warn_once("EnableProfiling writes no profile; LANEWAY_LOG=debug prints each step's time");
    return *this;
  }

  SessionOptions& SetOptimizedModelFilePath(const ORTCHAR_T* /*path*/) {
    detail::warn_once("SetOptimizedModelFilePath writes no file; Laneway keeps compiled kernels in its own cache");
    return *this;
  }

 private:
  friend class Session;

  std::optional<OrtCUDAProviderOptionsV2> cuda_;
  laneway::ModelOptions model_;
  bool may_use_cpu_ = true;
};

inline OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(SessionOptions& options, int device_id) {
  options.AppendExecutionProvider_CUDA_V2({.device_id = device_id});
  return nullptr;
}

class RunOptions {
 public:
  RunOptions() = default;
  explicit RunOptions(std::nullptr_t) {}

  // Laneway's own: orders runs on this cudaStream_t, in place of the session's user_compute_stream.
  RunOptions& SetComputeStream(void* stream) {
    stream_ = stream;
    return *this;
  }

  RunOptions& AddConfigEntry(const char* key, const char* value) {
    detail::check_run_key(key);
    if (std::string_view(key) == kOrtRunOptionsConfigDisableSynchronizeExecutionProviders) {
      waits_ = std::string_view(value) != "1";
    }
    return *this;
  }

  // Later runs fail, and one that has started fails before its next stage or round of a loop.
  RunOptions& SetTerminate() {
    terminate_.value = true;
    return *this;
  }

  RunOptions& UnsetTerminate() {
    terminate_.value = false;
    return *this;
  }

  RunOptions& SetRunLogSeverityLevel(int /*level*/) { return *this; }
  RunOptions& SetRunLogVerbosityLevel(int /*level*/) { return *this; }
  RunOptions& SetRunTag(const char* /*tag*/) { return *this; }

 private:
  friend class Session;

  // Another thread may set it. Unlike a plain atomic, it lets the options be moved.
  struct Flag {
    Flag() = default;
    Flag(const Flag& other) : value(other.value.load()) {}
    Flag& operator=(const Flag& other) {
      if (this != &other) value = other.value.load();
      return *this;
    }
    std::atomic<bool> value = false;
  };

  std::optional<void*> stream_;
  bool waits_ = true;
  Flag terminate_;
};

}  // namespace on_laneway
}  // namespace Ort

using Ort::OrtApi;
using Ort::OrtCUDAProviderOptions;
using Ort::OrtCUDAProviderOptionsV2;
using Ort::OrtSessionOptionsAppendExecutionProvider_CUDA;

#endif
