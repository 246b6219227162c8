#include "cuda/resources.h"

#include <algorithm>

namespace lw::cuda {

CUresult free_device_memory(std::byte* address) { return driver().cuMemFree(as_device_pointer(address)); }

Stream create_stream(const Gpu& gpu) {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, {&gpu}};
}

Stream create_urgent_stream(const Gpu& gpu) {
  int greatest = 0;
  CUstream stream = nullptr;
  check(driver().cuCtxGetStreamPriorityRange(nullptr, &greatest), "read the range of priorities");
  check(driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest), "create a stream");
  return {stream, {&gpu}};
}

Event create_event(const Gpu& gpu, unsigned flags) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create an event");
  return {event, {&gpu}};
}

DeviceMemory allocate_device(const Gpu& gpu, size_t bytes) {
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1)), "allocate device memory");
  return {reinterpret_cast<std::byte*>(address), {&gpu}};
}

PinnedMemory allocate_pinned(const Gpu& gpu, size_t bytes) {
  void* address = nullptr;
  const std::string action = text("pin {} of host memory", format_bytes(bytes));
  check(driver().cuMemHostAlloc(&address, std::max<size_t>(bytes, 1), 0), action.c_str());
  return {static_cast<std::byte*>(address), {&gpu}};
}

void copy_async(void* to, const void* from, size_t bytes, CUstream stream) {
  if (bytes > 0)
    check(driver().cuMemcpyAsync(as_device_pointer(to), as_device_pointer(from), bytes, stream), "copy a tensor");
}

void upload_async(void* to, const void* from, size_t bytes, CUstream stream) {
  if (bytes > 0) check(driver().cuMemcpyHtoDAsync(as_device_pointer(to), from, bytes, stream), "copy a tensor");
}

void download_async(void* to, const void* from, size_t bytes, CUstream stream) {
  check(driver().cuMemcpyDtoHAsync(to, as_device_pointer(from), bytes, stream), "copy a tensor");
}

void fill_async(void* to, unsigned char byte, size_t bytes, CUstream stream) {
  if (bytes > 0) check(driver().cuMemsetD8Async(as_device_pointer(to), byte, bytes, stream), "fill device memory");
}

void synchronise(CUstream stream) { check(driver().cuStreamSynchronize(stream), "finish work on the GPU"); }

bool is_complete(const Event& event) { return driver().cuEventQuery(event.get()) != CUDA_ERROR_NOT_READY; }

}  // namespace lw::cuda
