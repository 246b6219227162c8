// ONNX Runtime's constants and errors. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_TYPES_HPP
#define LANEWAY_ONNXRUNTIME_TYPES_HPP

#include <cstdio>
#include <laneway/laneway.hpp>
#include <mutex>
#include <set>

// NOLINTBEGIN(performance-enum-size): these are C enums, with ONNX Runtime's numbers.
enum ONNXTensorElementDataType {
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
};

enum ONNXType { ONNX_TYPE_UNKNOWN, ONNX_TYPE_TENSOR, ONNX_TYPE_SEQUENCE, ONNX_TYPE_MAP };

enum OrtErrorCode {
  ORT_OK,
  ORT_FAIL,
  ORT_INVALID_ARGUMENT,
  ORT_NO_SUCHFILE,
  ORT_NO_MODEL,
  ORT_ENGINE_ERROR,
  ORT_RUNTIME_EXCEPTION,
  ORT_INVALID_PROTOBUF,
  ORT_MODEL_LOADED,
  ORT_NOT_IMPLEMENTED,
  ORT_INVALID_GRAPH,
  ORT_EP_FAIL,
};

enum OrtLoggingLevel {
  ORT_LOGGING_LEVEL_VERBOSE,
  ORT_LOGGING_LEVEL_INFO,
  ORT_LOGGING_LEVEL_WARNING,
  ORT_LOGGING_LEVEL_ERROR,
  ORT_LOGGING_LEVEL_FATAL,
};

enum GraphOptimizationLevel {
  ORT_DISABLE_ALL,
  ORT_ENABLE_BASIC,
  ORT_ENABLE_EXTENDED,
  ORT_ENABLE_LAYOUT,
  ORT_ENABLE_ALL = 99,
};

enum ExecutionMode { ORT_SEQUENTIAL, ORT_PARALLEL };
enum OrtAllocatorType { OrtInvalidAllocator = -1, OrtDeviceAllocator, OrtArenaAllocator };
enum OrtMemType { OrtMemTypeCPUInput = -2, OrtMemTypeCPUOutput = -1, OrtMemTypeCPU = -1, OrtMemTypeDefault = 0 };
enum OrtMemoryInfoDeviceType { OrtMemoryInfoDeviceType_CPU, OrtMemoryInfoDeviceType_GPU };

enum OrtCudnnConvAlgoSearch {
  OrtCudnnConvAlgoSearchExhaustive,
  OrtCudnnConvAlgoSearchHeuristic,
  OrtCudnnConvAlgoSearchDefault,
};
// NOLINTEND(performance-enum-size)

using ORTCHAR_T = std::filesystem::path::value_type;
#ifdef _WIN32
#define ORT_TSTR(text) L##text
#else
#define ORT_TSTR(text) text
#endif

// The few functions of the C API here throw, and so only ever return a null status.
struct OrtStatus;

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {

class Exception : public std::runtime_error {
 public:
  Exception(const std::string& message, OrtErrorCode code) : std::runtime_error(message), code_(code) {}
  OrtErrorCode GetOrtErrorCode() const noexcept { return code_; }

 private:
  OrtErrorCode code_;
};

inline void ThrowOnError(OrtStatus* /*status*/) {}

namespace detail {

inline OrtErrorCode code_of(laneway_status status) {
  switch (status) {
    case LANEWAY_INVALID_ARGUMENT:
    case LANEWAY_INVALID_INPUT:
    case LANEWAY_WRONG_CONTEXT: return ORT_INVALID_ARGUMENT;
    case LANEWAY_FILE_ERROR: return ORT_NO_SUCHFILE;
    case LANEWAY_INVALID_MODEL: return ORT_INVALID_PROTOBUF;
    case LANEWAY_UNSUPPORTED: return ORT_NOT_IMPLEMENTED;
    case LANEWAY_DEVICE_ERROR: return ORT_EP_FAIL;
    default: return ORT_FAIL;
  }
}

// Calls `action`, and throws Laneway's errors as ONNX Runtime's.
template <typename Action>
auto translated(const Action& action) {
  try {
    return action();
  } catch (const laneway::Error& error) {
    throw Exception(error.what(), code_of(error.status()));
  }
}

inline void warn_once(const std::string& message) {
  static std::mutex mutex;  // guards `given`
  static std::set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (given.insert(message).second) std::fprintf(stderr, "laneway: warning: %s\n", message.c_str());
}

// The object that a wrapper holds, unless that was made from nullptr or moved from.
template <typename Holder>
auto& held(Holder& holder, const char* wrapper) {
  if (!holder) throw Exception(std::string("the Ort::") + wrapper + " is empty", ORT_INVALID_ARGUMENT);
  return *holder;
}

}  // namespace detail
}  // namespace on_laneway
}  // namespace Ort

#endif
