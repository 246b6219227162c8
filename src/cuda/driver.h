// The CUDA driver, loaded by name so that Laneway also loads on a machine without one.
#pragma once

#include <cuda.h>

#include "base/os.h"

namespace lw::cuda {

// clang-format off
#define LW_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
  X(cuCtxGetCurrent) X(cuCtxSynchronize) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuPointerGetAttributes) X(cuMemHostGetDevicePointer) \
  X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuMemGetAddressRange) \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemCreate) X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) \
  X(cuMemSetAccess) X(cuMemGetAllocationGranularity) \
  X(cuMemcpyAsync) X(cuMemcpy2DAsync) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemsetD8Async) \
  X(cuStreamCreateWithPriority) X(cuCtxGetStreamPriorityRange) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamGetCtx) \
  X(cuStreamQuery) X(cuStreamIsCapturing) X(cuStreamBeginCapture) X(cuStreamEndCapture) \
  X(cuStreamGetId) X(cuThreadExchangeStreamCaptureMode) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) \
  X(cuGraphCreate) X(cuGraphAddKernelNode) X(cuGraphKernelNodeSetAttribute) X(cuGraphExecKernelNodeSetParams) \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuGraphAddChildGraphNode) X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject)
// clang-format on

struct Driver {
  Driver();

  LW_DRIVER_FUNCTIONS(LW_DECLARE_FUNCTION)

  // These changed in CUDA 13; the forms here are in every driver since 12.0.
  CUresult (*event_elapsed_time)(float* milliseconds, CUevent start, CUevent end) = nullptr;
  CUresult (*stream_capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                                  const CUgraphNode** dependencies, size_t* dependency_count) = nullptr;
  CUresult (*update_capture_dependencies)(CUstream, CUgraphNode* nodes, size_t count, unsigned flags) = nullptr;
  CUresult (*add_edges)(CUgraph, const CUgraphNode* from, const CUgraphNode* to, size_t count) = nullptr;

  // Null in drivers before 12.3, whose graphs have no dependent launch.
  CUresult (*add_typed_edges)(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData*,
                              size_t count) = nullptr;
  // Those have no loops either.
  CUresult (*create_condition)(CUgraphConditionalHandle*, CUgraph, CUcontext, unsigned first_value,
                               unsigned flags) = nullptr;
  CUresult (*add_node)(CUgraphNode*, CUgraph, const CUgraphNode* dependencies, size_t count,
                       CUgraphNodeParams*) = nullptr;
};

// Loads and initialises the driver on first use. Throws DeviceUnavailable where it is missing or finds no GPU.
const Driver& driver();

// Throws OutOfMemory or Device, naming `action`, unless `result` is success. A fatal error's message says to restart.
void check(CUresult result, const char* action);

}  // namespace lw::cuda
