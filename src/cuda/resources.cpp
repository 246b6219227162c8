#include "cuda/resources.h"

#include <algorithm>

namespace lw::cuda {
namespace {

void check_allocation(CUresult result, size_t bytes, const Gpu& gpu) {
  size_t free = 0;
  size_t total = 0;
  if (result == CUDA_ERROR_OUT_OF_MEMORY && driver().cuMemGetInfo(&free, &total) == CUDA_SUCCESS) {
    fail(ErrorKind::OutOfMemory,
         "cuda:{} has {} free, and {} more are needed; send a smaller batch, or set precision=fp16", gpu.ordinal,
         format_bytes(free), format_bytes(bytes));
  }
  check(result, "allocate device memory");
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

CUresult free_device_memory(std::byte* address) { return driver().cuMemFree(as_device_pointer(address)); }

Stream create_stream(const Gpu& gpu) {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, {&gpu}};
}

Event create_event(const Gpu& gpu, unsigned flags) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create an event");
  return {event, {&gpu}};
}

DeviceMemory allocate_device(const Gpu& gpu, size_t bytes) {
  CUdeviceptr address = 0;
  check_allocation(driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1)), bytes, gpu);
  return {reinterpret_cast<std::byte*>(address), {&gpu}};
}

PinnedMemory allocate_pinned(const Gpu& gpu, size_t bytes) {
  void* address = nullptr;
  check(driver().cuMemHostAlloc(&address, std::max<size_t>(bytes, 1), 0),
        text("pin {} of host memory", format_bytes(bytes)).c_str());
  return {static_cast<std::byte*>(address), {&gpu}};
}

void copy_async(void* to, const void* from, size_t bytes, CUstream stream) {
  if (bytes > 0)
    check(driver().cuMemcpyAsync(as_device_pointer(to), as_device_pointer(from), bytes, stream), "copy a tensor");
}

void fill_async(void* to, unsigned char byte, size_t bytes, CUstream stream) {
  if (bytes > 0) check(driver().cuMemsetD8Async(as_device_pointer(to), byte, bytes, stream), "fill device memory");
}

void synchronise(CUstream stream) { check(driver().cuStreamSynchronize(stream), "finish work on the GPU"); }

bool is_complete(const Event& event) { return driver().cuEventQuery(event.get()) != CUDA_ERROR_NOT_READY; }

Arena::Arena(const Gpu& gpu) : gpu_(gpu) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = gpu.device;
  check(driver().cuMemGetAllocationGranularity(&page_bytes_, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "read the GPU's page size");
  reserved_bytes_ = round_up(gpu.total_bytes, page_bytes_);
  check(driver().cuMemAddressReserve(&base_, reserved_bytes_, 0, 0, 0), "reserve addresses for an arena");
}

Arena::~Arena() {
  const Gpu::Scope scope(gpu_);
  for (size_t i = 1; i < ends_.size(); ++i) driver().cuMemUnmap(base_ + ends_[i - 1], ends_[i] - ends_[i - 1]);
  driver().cuMemAddressFree(base_, reserved_bytes_);
}

void Arena::grow_to(size_t bytes) {
  const size_t mapped = ends_.back();
  if (bytes <= mapped) return;
  const Driver& api = driver();
  const size_t more = round_up(bytes - mapped, page_bytes_);
  CUmemGenericAllocationHandle pages = 0;
  check_allocation(bytes > reserved_bytes_ ? CUDA_ERROR_OUT_OF_MEMORY : api.cuMemCreate(&pages, more, &properties_, 0),
                   more, gpu_);

  CUresult result = api.cuMemMap(base_ + mapped, more, 0, pages, 0);
  api.cuMemRelease(pages);  // a mapping keeps them
  check_allocation(result, more, gpu_);
  const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  result = api.cuMemSetAccess(base_ + mapped, more, &access, 1);
  if (result != CUDA_SUCCESS) api.cuMemUnmap(base_ + mapped, more);
  check_allocation(result, more, gpu_);
  ends_.push_back(mapped + more);
}

}  // namespace lw::cuda
