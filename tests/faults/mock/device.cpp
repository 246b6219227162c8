// The mock's one device, and its context.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "faults/mock/gpu.h"

namespace mock {
namespace {

// LeakSanitizer can crash on thread-local storage that is allocated on first use.
[[gnu::tls_model("initial-exec")]] thread_local int contexts_pushed = 0;

}  // namespace

bool is_card(std::string_view name) {
  const char* const card = std::getenv("MOCK_CARD");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  return card != nullptr && card == name;
}

Gpu& gpu() {
  static Gpu& only = *new Gpu;
  return only;
}

CUcontext primary_context() { return reinterpret_cast<CUcontext>(&gpu()); }

CUresult Gpu::refusal() const { return contexts_pushed == 0 ? CUDA_ERROR_INVALID_CONTEXT : fatal_error; }

template <typename T, typename Value>
CUresult give(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

static CUresult check_tensor(cuuint32_t rank, void* address, const cuuint64_t* sizes, const cuuint64_t* strides) {
  bool is_valid = reinterpret_cast<uintptr_t>(address) % 16 == 0;
  for (cuuint32_t axis = 0; axis < rank; ++axis)
    is_valid = is_valid && sizes[axis] > 0 && (axis == 0 || strides[axis - 1] % 16 == 0);
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace mock

using mock::give;

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult /*error*/, const char** /*name*/) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuGetErrorString(CUresult /*error*/, const char** /*meaning*/) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) { return give(bytes, mock::kDeviceBytes); }

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Mock GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return give(value, mock::is_card("vgpu") ? 0 : 1);
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return give(value, mock::is_card("jetson") ? 1 : 0);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, 227 * 1024);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 132);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return give(value, 2000000);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return give(value, 5120);
    default: return give(value, 0);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return give(context, mock::primary_context());
}

// They hold a caller to the limits that the driver documents.
CUresult cuTensorMapEncodeTiled(CUtensorMap* /*map*/, CUtensorMapDataType /*type*/, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle /*swizzle*/, CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  return box[1] <= 256 ? mock::check_tensor(rank, address, sizes, strides) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* /*map*/, CUtensorMapDataType /*type*/, cuuint32_t rank, void* address,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* /*lower*/,
                                 const int* /*upper*/, cuuint32_t /*channels*/, cuuint32_t pixels,
                                 const cuuint32_t* /*steps*/, CUtensorMapInterleave /*interleave*/,
                                 CUtensorMapSwizzle /*swizzle*/, CUtensorMapL2promotion /*promotion*/,
                                 CUtensorMapFloatOOBfill /*fill*/) {
  return pixels <= 1024 ? mock::check_tensor(rank, address, sizes, strides) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) { return CUDA_SUCCESS; }
CUresult cuCtxGetStreamPriorityRange(int* /*least*/, int* greatest) { return give(greatest, -1); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* /*mode*/) { return CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream /*stream*/, CUcontext* context) { return give(context, mock::primary_context()); }
CUresult cuCtxPushCurrent(CUcontext /*context*/) { return give(&mock::contexts_pushed, mock::contexts_pushed + 1); }

CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, mock::contexts_pushed > 0 ? mock::primary_context() : nullptr);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  --mock::contexts_pushed;
  return give(context, mock::primary_context());
}
