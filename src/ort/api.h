// The part of ONNX Runtime's C API that Laneway uses. ORT's wheel has no headers, and its table of functions only
// grows at its end, so a function is known by its index. A test compares this file with the real header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

struct OrtAllocator;
struct OrtCUDAProviderOptionsV2;
struct OrtEnv;
struct OrtIoBinding;
struct OrtMapTypeInfo;
struct OrtMemoryInfo;
struct OrtOptionalTypeInfo;
struct OrtRunOptions;
struct OrtSequenceTypeInfo;
struct OrtSession;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtTensorRTProviderOptionsV2;
struct OrtThreadingOptions;
struct OrtTypeInfo;
struct OrtValue;

namespace lw::ort {

// How many functions each version of the table has. Release 1.N brought version N.
constexpr std::array<size_t, 17> kTableSizes{0,   102, 119, 125, 127, 150, 158, 162, 170,
                                             192, 204, 210, 219, 225, 239, 255, 266};

// clang-format off
// X(index, name, type). ORT's enumerations are passed as int; values.h translates its element types.
#define LW_ORT_FUNCTIONS(X) \
  X(1, GetErrorCode, int(const OrtStatus*)) \
  X(2, GetErrorMessage, const char*(const OrtStatus*)) \
  X(6, DisableTelemetryEvents, OrtStatus*(const OrtEnv*)) \
  X(8, CreateSessionFromArray, OrtStatus*(const OrtEnv*, const void*, size_t, const OrtSessionOptions*, OrtSession**)) \
  X(9, Run, OrtStatus*(OrtSession*, const OrtRunOptions*, const char* const*, const OrtValue* const*, size_t, \
                       const char* const*, size_t, OrtValue**)) \
  X(10, CreateSessionOptions, OrtStatus*(OrtSessionOptions**)) \
  X(13, SetSessionExecutionMode, OrtStatus*(OrtSessionOptions*, int)) \
  X(17, DisableMemPattern, OrtStatus*(OrtSessionOptions*)) \
  X(24, SetIntraOpNumThreads, OrtStatus*(OrtSessionOptions*, int)) \
  X(34, SessionGetOutputTypeInfo, OrtStatus*(const OrtSession*, size_t, OrtTypeInfo**)) \
  X(39, CreateRunOptions, OrtStatus*(OrtRunOptions**)) \
  X(48, CreateTensorAsOrtValue, OrtStatus*(OrtAllocator*, const int64_t*, size_t, int, OrtValue**)) \
  X(49, CreateTensorWithDataAsOrtValue, OrtStatus*(const OrtMemoryInfo*, void*, size_t, const int64_t*, size_t, int, \
                                                   OrtValue**)) \
  X(51, GetTensorMutableData, OrtStatus*(OrtValue*, void**)) \
  X(53, GetStringTensorDataLength, OrtStatus*(const OrtValue*, size_t*)) \
  X(54, GetStringTensorContent, OrtStatus*(const OrtValue*, void*, size_t, size_t*, size_t)) \
  X(55, CastTypeInfoToTensorInfo, OrtStatus*(const OrtTypeInfo*, const OrtTensorTypeAndShapeInfo**)) \
  X(56, GetOnnxTypeFromTypeInfo, OrtStatus*(const OrtTypeInfo*, int*)) \
  X(60, GetTensorElementType, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int*)) \
  X(61, GetDimensionsCount, OrtStatus*(const OrtTensorTypeAndShapeInfo*, size_t*)) \
  X(62, GetDimensions, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)) \
  X(65, GetTensorTypeAndShape, OrtStatus*(const OrtValue*, OrtTensorTypeAndShapeInfo**)) \
  X(67, GetValueType, OrtStatus*(const OrtValue*, int*)) \
  X(68, CreateMemoryInfo, OrtStatus*(const char*, int, int, int, OrtMemoryInfo**)) \
  X(78, GetAllocatorWithDefaultOptions, OrtStatus*(OrtAllocator**)) \
  X(80, GetValue, OrtStatus*(const OrtValue*, int, OrtAllocator*, OrtValue**)) \
  X(81, GetValueCount, OrtStatus*(const OrtValue*, size_t*)) \
  X(82, CreateValue, OrtStatus*(const OrtValue* const*, size_t, int, OrtValue**)) \
  X(93, ReleaseStatus, void(OrtStatus*)) \
  X(94, ReleaseMemoryInfo, void(OrtMemoryInfo*)) \
  X(95, ReleaseSession, void(OrtSession*)) \
  X(96, ReleaseValue, void(OrtValue*)) \
  X(97, ReleaseRunOptions, void(OrtRunOptions*)) \
  X(98, ReleaseTypeInfo, void(OrtTypeInfo*)) \
  X(99, ReleaseTensorTypeAndShapeInfo, void(OrtTensorTypeAndShapeInfo*)) \
  X(100, ReleaseSessionOptions, void(OrtSessionOptions*)) \
  X(103, CastTypeInfoToMapTypeInfo, OrtStatus*(const OrtTypeInfo*, const OrtMapTypeInfo**)) \
  X(104, CastTypeInfoToSequenceTypeInfo, OrtStatus*(const OrtTypeInfo*, const OrtSequenceTypeInfo**)) \
  X(105, GetMapKeyType, OrtStatus*(const OrtMapTypeInfo*, int*)) \
  X(106, GetMapValueType, OrtStatus*(const OrtMapTypeInfo*, OrtTypeInfo**)) \
  X(107, GetSequenceElementType, OrtStatus*(const OrtSequenceTypeInfo*, OrtTypeInfo**)) \
  X(119, CreateEnvWithGlobalThreadPools, OrtStatus*(int, const char*, const OrtThreadingOptions*, OrtEnv**)) \
  X(120, DisablePerSessionThreads, OrtStatus*(OrtSessionOptions*)) \
  X(121, CreateThreadingOptions, OrtStatus*(OrtThreadingOptions**)) \
  X(122, ReleaseThreadingOptions, void(OrtThreadingOptions*)) \
  X(124, AddFreeDimensionOverrideByName, OrtStatus*(OrtSessionOptions*, const char*, int64_t)) \
  X(125, GetAvailableProviders, OrtStatus*(char***, int*)) \
  X(126, ReleaseAvailableProviders, OrtStatus*(char**, int)) \
  X(130, AddSessionConfigEntry, OrtStatus*(OrtSessionOptions*, const char*, const char*)) \
  X(133, RunWithBinding, OrtStatus*(OrtSession*, const OrtRunOptions*, const OrtIoBinding*)) \
  X(134, CreateIoBinding, OrtStatus*(OrtSession*, OrtIoBinding**)) \
  X(135, ReleaseIoBinding, void(OrtIoBinding*)) \
  X(136, BindInput, OrtStatus*(OrtIoBinding*, const char*, const OrtValue*)) \
  X(137, BindOutput, OrtStatus*(OrtIoBinding*, const char*, const OrtValue*)) \
  X(147, SetGlobalIntraOpNumThreads, OrtStatus*(OrtThreadingOptions*, int)) \
  X(148, SetGlobalInterOpNumThreads, OrtStatus*(OrtThreadingOptions*, int)) \
  X(149, SetGlobalSpinControl, OrtStatus*(OrtThreadingOptions*, int)) \
  X(150, AddInitializer, OrtStatus*(OrtSessionOptions*, const char*, const OrtValue*)) \
  X(165, AddRunConfigEntry, OrtStatus*(OrtRunOptions*, const char*, const char*)) \
  X(170, SessionOptionsAppendExecutionProvider_TensorRT_V2, OrtStatus*(OrtSessionOptions*, \
                                                                       const OrtTensorRTProviderOptionsV2*)) \
  X(171, CreateTensorRTProviderOptions, OrtStatus*(OrtTensorRTProviderOptionsV2**)) \
  X(172, UpdateTensorRTProviderOptions, OrtStatus*(OrtTensorRTProviderOptionsV2*, const char* const*, \
                                                   const char* const*, size_t)) \
  X(174, ReleaseTensorRTProviderOptions, void(OrtTensorRTProviderOptionsV2*)) \
  X(192, HasValue, OrtStatus*(const OrtValue*, int*)) \
  X(195, GetExecutionProviderApi, OrtStatus*(const char*, uint32_t, const void**)) \
  X(204, SessionOptionsAppendExecutionProvider_CUDA_V2, OrtStatus*(OrtSessionOptions*, \
                                                                   const OrtCUDAProviderOptionsV2*)) \
  X(205, CreateCUDAProviderOptions, OrtStatus*(OrtCUDAProviderOptionsV2**)) \
  X(206, UpdateCUDAProviderOptions, OrtStatus*(OrtCUDAProviderOptionsV2*, const char* const*, const char* const*, \
                                               size_t)) \
  X(208, ReleaseCUDAProviderOptions, void(OrtCUDAProviderOptionsV2*)) \
  X(210, AddExternalInitializers, OrtStatus*(OrtSessionOptions*, const char* const*, const OrtValue* const*, size_t)) \
  X(216, SessionOptionsAppendExecutionProvider, OrtStatus*(OrtSessionOptions*, const char*, const char* const*, \
                                                           const char* const*, size_t)) \
  X(250, CastTypeInfoToOptionalTypeInfo, OrtStatus*(const OrtTypeInfo*, const OrtOptionalTypeInfo**)) \
  X(251, GetOptionalContainedTypeInfo, OrtStatus*(const OrtOptionalTypeInfo*, OrtTypeInfo**)) \
  X(252, GetResizedStringTensorElementBuffer, OrtStatus*(OrtValue*, size_t, size_t, char**)) \
  X(263, UpdateCUDAProviderOptionsWithValue, OrtStatus*(OrtCUDAProviderOptionsV2*, const char*, void*))

// X(name, ORT's name, value)
#define LW_ORT_CONSTANTS(X) \
  X(kNoSuchFile, ORT_NO_SUCHFILE, 3) \
  X(kNotImplemented, ORT_NOT_IMPLEMENTED, 9) \
  X(kLogWarnings, ORT_LOGGING_LEVEL_WARNING, 2) \
  X(kLogFatalErrors, ORT_LOGGING_LEVEL_FATAL, 4) \
  X(kTensorType, ONNX_TYPE_TENSOR, 1) \
  X(kSequenceType, ONNX_TYPE_SEQUENCE, 2) \
  X(kMapType, ONNX_TYPE_MAP, 3) \
  X(kOptionalType, ONNX_TYPE_OPTIONAL, 6) \
  X(kUInt2Elements, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2, 24) \
  X(kInt2Elements, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2, 25) \
  X(kSequential, ORT_SEQUENTIAL, 0) \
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

// A function is null until a version of the table that has it has been asked for.
struct Api {
#define LW_DECLARE(index, name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  LW_ORT_FUNCTIONS(LW_DECLARE)
#undef LW_DECLARE
};

// The start of what GetExecutionProviderApi gives for "DML".
struct DmlApi {
  OrtStatus* (*SessionOptionsAppendExecutionProvider_DML)(OrtSessionOptions*, int device_id);
};

// For each function, the oldest version of the table that has it.
namespace since {

constexpr uint32_t version_with(size_t index) {
  uint32_t version = 0;
  while (kTableSizes.at(version) <= index) ++version;
  return version;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LW_DECLARE(index, name, ...) constexpr uint32_t name = version_with(index);
LW_ORT_FUNCTIONS(LW_DECLARE)
#undef LW_DECLARE

}  // namespace since
}  // namespace lw::ort
