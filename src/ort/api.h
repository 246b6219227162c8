// The part of ONNX Runtime's C API that Laneway uses. ORT's wheel has no headers, and its table of functions only
// grows at its end, so a function is known by its index. A test compares this file with the real header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <type_traits>

struct OrtCUDAProviderOptionsV2;
struct OrtEnv;
struct OrtIoBinding;
struct OrtMemoryInfo;
struct OrtRunOptions;
struct OrtSession;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtThreadingOptions;
struct OrtValue;

namespace lw::ort {

using PathChar = std::filesystem::path::value_type;

// The oldest versions of the table, 1.6's and 1.16's, that have the functions below.
constexpr uint32_t kCpuApiVersion = 6;
constexpr uint32_t kCudaApiVersion = 16;

// clang-format off
// X(index, name, type). ORT's enumerations are passed as int; its element types have ONNX's numbers, as DType has.
#define LW_ORT_CPU_FUNCTIONS(X) \
  X(1, GetErrorCode, int(const OrtStatus*)) \
  X(2, GetErrorMessage, const char*(const OrtStatus*)) \
  X(6, DisableTelemetryEvents, OrtStatus*(const OrtEnv*)) \
  X(7, CreateSession, OrtStatus*(const OrtEnv*, const PathChar*, const OrtSessionOptions*, OrtSession**)) \
  X(8, CreateSessionFromArray, OrtStatus*(const OrtEnv*, const void*, size_t, const OrtSessionOptions*, OrtSession**)) \
  X(9, Run, OrtStatus*(OrtSession*, const OrtRunOptions*, const char* const*, const OrtValue* const*, size_t, \
                       const char* const*, size_t, OrtValue**)) \
  X(10, CreateSessionOptions, OrtStatus*(OrtSessionOptions**)) \
  X(24, SetIntraOpNumThreads, OrtStatus*(OrtSessionOptions*, int)) \
  X(39, CreateRunOptions, OrtStatus*(OrtRunOptions**)) \
  X(49, CreateTensorWithDataAsOrtValue, OrtStatus*(const OrtMemoryInfo*, void*, size_t, const int64_t*, size_t, int, \
                                                   OrtValue**)) \
  X(51, GetTensorMutableData, OrtStatus*(OrtValue*, void**)) \
  X(60, GetTensorElementType, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int*)) \
  X(61, GetDimensionsCount, OrtStatus*(const OrtTensorTypeAndShapeInfo*, size_t*)) \
  X(62, GetDimensions, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)) \
  X(65, GetTensorTypeAndShape, OrtStatus*(const OrtValue*, OrtTensorTypeAndShapeInfo**)) \
  X(68, CreateMemoryInfo, OrtStatus*(const char*, int, int, int, OrtMemoryInfo**)) \
  X(93, ReleaseStatus, void(OrtStatus*)) \
  X(94, ReleaseMemoryInfo, void(OrtMemoryInfo*)) \
  X(95, ReleaseSession, void(OrtSession*)) \
  X(96, ReleaseValue, void(OrtValue*)) \
  X(97, ReleaseRunOptions, void(OrtRunOptions*)) \
  X(99, ReleaseTensorTypeAndShapeInfo, void(OrtTensorTypeAndShapeInfo*)) \
  X(100, ReleaseSessionOptions, void(OrtSessionOptions*)) \
  X(119, CreateEnvWithGlobalThreadPools, OrtStatus*(int, const char*, const OrtThreadingOptions*, OrtEnv**)) \
  X(120, DisablePerSessionThreads, OrtStatus*(OrtSessionOptions*)) \
  X(121, CreateThreadingOptions, OrtStatus*(OrtThreadingOptions**)) \
  X(122, ReleaseThreadingOptions, void(OrtThreadingOptions*)) \
  X(147, SetGlobalIntraOpNumThreads, OrtStatus*(OrtThreadingOptions*, int)) \
  X(148, SetGlobalInterOpNumThreads, OrtStatus*(OrtThreadingOptions*, int)) \
  X(149, SetGlobalSpinControl, OrtStatus*(OrtThreadingOptions*, int))

#define LW_ORT_CUDA_FUNCTIONS(X) \
  X(124, AddFreeDimensionOverrideByName, OrtStatus*(OrtSessionOptions*, const char*, int64_t)) \
  X(133, RunWithBinding, OrtStatus*(OrtSession*, const OrtRunOptions*, const OrtIoBinding*)) \
  X(134, CreateIoBinding, OrtStatus*(OrtSession*, OrtIoBinding**)) \
  X(135, ReleaseIoBinding, void(OrtIoBinding*)) \
  X(136, BindInput, OrtStatus*(OrtIoBinding*, const char*, const OrtValue*)) \
  X(137, BindOutput, OrtStatus*(OrtIoBinding*, const char*, const OrtValue*)) \
  X(165, AddRunConfigEntry, OrtStatus*(OrtRunOptions*, const char*, const char*)) \
  X(204, SessionOptionsAppendExecutionProvider_CUDA_V2, OrtStatus*(OrtSessionOptions*, \
                                                                   const OrtCUDAProviderOptionsV2*)) \
  X(205, CreateCUDAProviderOptions, OrtStatus*(OrtCUDAProviderOptionsV2**)) \
  X(206, UpdateCUDAProviderOptions, OrtStatus*(OrtCUDAProviderOptionsV2*, const char* const*, const char* const*, \
                                               size_t)) \
  X(208, ReleaseCUDAProviderOptions, void(OrtCUDAProviderOptionsV2*)) \
  X(263, UpdateCUDAProviderOptionsWithValue, OrtStatus*(OrtCUDAProviderOptionsV2*, const char*, void*))

// X(name, ORT's name, value)
#define LW_ORT_CONSTANTS(X) \
  X(kNoSuchFile, ORT_NO_SUCHFILE, 3) \
  X(kNotImplemented, ORT_NOT_IMPLEMENTED, 9) \
  X(kLogWarnings, ORT_LOGGING_LEVEL_WARNING, 2) \
  X(kLogFatalErrors, ORT_LOGGING_LEVEL_FATAL, 4) \
  X(kDeviceAllocator, OrtDeviceAllocator, 0) \
  X(kDefaultMemoryType, OrtMemTypeDefault, 0)
// clang-format on

#define LW_DECLARE(name, ort_name, value) constexpr int name = value;  // NOLINT(bugprone-macro-parentheses)
LW_ORT_CONSTANTS(LW_DECLARE)
#undef LW_DECLARE

// What OrtGetApiBase returns.
struct ApiBase {
  void* const* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// The CUDA functions are null where the library is too old for them.
struct Api {
#define LW_DECLARE(index, name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  LW_ORT_CPU_FUNCTIONS(LW_DECLARE)
  LW_ORT_CUDA_FUNCTIONS(LW_DECLARE)
#undef LW_DECLARE
};

}  // namespace lw::ort
