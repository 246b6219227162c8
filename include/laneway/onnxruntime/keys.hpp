// The keys of ONNX Runtime's options. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_KEYS_HPP
#define LANEWAY_ONNXRUNTIME_KEYS_HPP

#include <charconv>
#include <laneway/onnxruntime/types.hpp>

inline constexpr const char* kOrtRunOptionsConfigEnableMemoryArenaShrinkage = "memory.enable_memory_arena_shrinkage";
inline constexpr const char* kOrtRunOptionsConfigDisableSynchronizeExecutionProviders =
    "disable_synchronize_execution_providers";
inline constexpr const char* kOrtRunOptionsConfigCudaGraphAnnotation = "gpu_graph_id";
inline constexpr const char* kOrtSessionOptionsDisableCPUEPFallback = "session.disable_cpu_ep_fallback";
inline constexpr const char* kOrtSessionOptionsModelExternalInitializersFileFolderPath =
    "session.model_external_initializers_file_folder_path";
inline constexpr const char* kOrtSessionOptionsConfigUseEnvAllocators = "session.use_env_allocators";
inline constexpr const char* kOrtSessionOptionsConfigAllowInterOpSpinning = "session.inter_op.allow_spinning";
inline constexpr const char* kOrtSessionOptionsConfigAllowIntraOpSpinning = "session.intra_op.allow_spinning";
inline constexpr const char* kOrtSessionOptionsUseDeviceAllocatorForInitializers =
    "session.use_device_allocator_for_initializers";

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {
namespace detail {

inline constexpr std::string_view kRunKeys[] = {kOrtRunOptionsConfigEnableMemoryArenaShrinkage,
                                                kOrtRunOptionsConfigDisableSynchronizeExecutionProviders,
                                                kOrtRunOptionsConfigCudaGraphAnnotation};

inline constexpr std::string_view kSessionKeys[] = {kOrtSessionOptionsDisableCPUEPFallback,
                                                    kOrtSessionOptionsConfigUseEnvAllocators,
                                                    kOrtSessionOptionsConfigAllowInterOpSpinning,
                                                    kOrtSessionOptionsConfigAllowIntraOpSpinning,
                                                    kOrtSessionOptionsUseDeviceAllocatorForInitializers,
                                                    kOrtSessionOptionsModelExternalInitializersFileFolderPath};

// clang-format off
inline constexpr std::string_view kCudaKeys[] = {
    "device_id", "gpu_mem_limit", "user_compute_stream", "has_user_compute_stream", "use_tf32",
    "arena_extend_strategy", "default_memory_arena_cfg", "cudnn_conv_algo_search", "cudnn_conv_use_max_workspace",
    "cudnn_conv1d_pad_to_nc1d", "do_copy_in_default_stream", "enable_cuda_graph", "enable_skip_layer_norm_strict_mode",
    "fuse_conv_bias", "gpu_external_alloc", "gpu_external_free", "gpu_external_empty_cache", "prefer_nhwc",
    "sdpa_kernel", "tunable_op_enable", "tunable_op_tuning_enable", "tunable_op_max_tuning_duration_ms",
    "use_ep_level_unified_stream"};
// clang-format on

// The share of their runs of three letters that two keys have in common, whatever their case and punctuation.
inline double likeness(std::string_view first, std::string_view second) {
  const auto triples = [](std::string_view key) {
    std::string letters;
    for (const char letter : key) {
      if (letter != '_' && letter != '.') letters.push_back(static_cast<char>(letter | ' '));
    }
    std::set<std::string> found;
    for (size_t i = 0; i + 3 <= letters.size(); ++i) found.insert(letters.substr(i, 3));
    return found;
  };
  std::set<std::string> either = triples(first);
  std::set<std::string> both = triples(second);
  either.merge(both);  // leaves in `both` what `either` had already
  return static_cast<double>(both.size()) / static_cast<double>(either.size() + 1);
}

inline void check_key(std::string_view kind, std::string_view key, std::span<const std::string_view> known) {
  for (const std::string_view candidate : known) {
    if (candidate == key) return;
  }
  std::string advice;
  double best = 0.2;
  for (const std::string_view candidate : known) {
    if (const double score = likeness(key, candidate); score > best) {
      best = score;
      advice = "; did you mean \"" + std::string(candidate) + "\"?";
    }
  }
  warn_once("neither ONNX Runtime nor Laneway knows the " + std::string(kind) + " \"" + std::string(key) + '"' +
            advice);
}

inline void check_run_key(std::string_view key) {
  if (!key.starts_with("qnn.")) check_key("run option", key, kRunKeys);
}

// ONNX Runtime adds keys to these families with each release.
inline void check_session_key(std::string_view key) {
  for (const std::string_view family : {"session.", "optimization.", "ep.", "mlas."}) {
    if (key.starts_with(family)) return;
  }
  check_key("session option", key, kSessionKeys);
}

template <typename Number>
Number number(std::string_view key, std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw Exception(std::string(key) + ": expected a whole number, got \"" + std::string(text) + '"',
                    ORT_INVALID_ARGUMENT);
  }
  return value;
}

}  // namespace detail
}  // namespace on_laneway
}  // namespace Ort

#endif
