// The mock's cuDNN has one engine, which does nothing.
//
// A real handle has an event and streams of its own, which stay part of a capture until that ends. Using them elsewhere
// meanwhile can crash the driver. Here it fails.
#include <cudnn.h>

#include <atomic>

#include "faults/mock/gpu.h"

struct cudnnContext {
  CUstream stream = nullptr;
  std::weak_ptr<mock::Capture> capture;
};

extern "C" {
std::atomic<int64_t> mock_cudnn_launches = 0;
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "the handle is part of another capture"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t /*type*/, cudnnBackendDescriptor_t* created) {
  *created = &mock::gpu();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t /*descriptor*/) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t /*descriptor*/) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t /*descriptor*/, cudnnBackendAttributeName_t /*name*/,
                                       cudnnBackendAttributeType_t /*type*/, int64_t /*count*/,
                                       const void* /*values*/) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t /*descriptor*/, cudnnBackendAttributeName_t /*name*/,
                                       cudnnBackendAttributeType_t type, int64_t /*most*/, int64_t* count,
                                       void* /*values*/) {
  *count = type == CUDNN_TYPE_NUMERICAL_NOTE || type == CUDNN_TYPE_BEHAVIOR_NOTE ? 0 : 1;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t /*plan*/,
                                  cudnnBackendDescriptor_t /*tensors*/) {
  const std::shared_ptr<mock::Capture> capture = mock::capture_of(handle->stream);
  if (!handle->capture.expired() && handle->capture.lock() != capture) return CUDNN_STATUS_EXECUTION_FAILED;
  handle->capture = capture;
  if (capture) capture->has_cudnn = true;
  ++mock_cudnn_launches;
  return CUDNN_STATUS_SUCCESS;
}
