// The mock's device memory and pinned memory.
#include <algorithm>
#include <filesystem>

#include "faults/mock/gpu.h"

namespace mock {
namespace {

CUresult allocate(CUdeviceptr* address, CUdeviceptr at, const Region& region) {
  const std::lock_guard lock(gpu().mutex);
  if (const CUresult refusal = gpu().refusal()) return refusal;
  const size_t used = gpu().used_bytes + (region.type == CU_MEMORYTYPE_DEVICE ? region.bytes : 0);
  if (used > kDeviceBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  gpu().used_bytes = used;
  *address = map_pages(at, region.bytes, true);
  gpu().regions[*address] = region;
  return CUDA_SUCCESS;
}

// Needs the mutex.
size_t forget(CUdeviceptr address) {
  const Region region = gpu().regions.at(address);
  gpu().regions.erase(address);
  if (region.type == CU_MEMORYTYPE_DEVICE) gpu().used_bytes -= region.bytes;
  return region.bytes;
}

}  // namespace

const Region* Gpu::region_of(CUdeviceptr address) const {
  auto found = regions.upper_bound(address);
  if (found == regions.begin()) return nullptr;
  --found;
  return address < found->first + found->second.bytes ? &found->second : nullptr;
}

}  // namespace mock

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(mock::gpu().mutex);
  *total = mock::kDeviceBytes;
  *free = *total - mock::gpu().used_bytes;
  return mock::gpu().refusal();
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return mock::allocate(address, 0, {bytes}); }

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  CUdeviceptr address = 0;
  const CUresult result = mock::allocate(&address, 0, {bytes, CU_MEMORYTYPE_HOST});
  *pointer = reinterpret_cast<void*>(address);
  return result;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned /*flags*/) {
  const std::lock_guard lock(mock::gpu().mutex);
  if (mock::gpu().region_of(reinterpret_cast<CUdeviceptr>(pointer)) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return CUDA_SUCCESS;
}

// As on a GPU, freeing waits for all work, and unmapping does not.
CUresult cuMemFree(CUdeviceptr address) {
  const std::lock_guard lock(mock::gpu().mutex);
  const CUresult result = mock::gpu().finish();
  mock::free_pages(address, mock::forget(address));
  return result;
}

CUresult cuMemFreeHost(void* pointer) { return cuMemFree(reinterpret_cast<CUdeviceptr>(pointer)); }

CUresult cuMemUnmap(CUdeviceptr address, size_t /*bytes*/) {
  const std::lock_guard lock(mock::gpu().mutex);
  mock::map_pages(address, mock::forget(address), false);
  return CUDA_SUCCESS;
}

// The handle is the path of a file, which stands for the other process's memory.
CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  const std::string path(std::begin(handle.reserved), std::ranges::find(handle.reserved, '\0'));
  std::error_code missing;
  const size_t bytes = std::filesystem::file_size(path, missing);
  if (missing) return CUDA_ERROR_INVALID_VALUE;
  if (const CUresult refusal = mock::allocate(address, 0, {bytes})) return refusal;
  return mock::map_file(*address, bytes, path.c_str()) ? CUDA_SUCCESS : CUDA_ERROR_MAP_FAILED;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return cuMemFree(address); }

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  const std::lock_guard lock(mock::gpu().mutex);
  if (mock::gpu().region_of(address) == nullptr) return CUDA_ERROR_NOT_FOUND;
  const auto& [start, region] = *std::prev(mock::gpu().regions.upper_bound(address));
  *base = start;
  *bytes = region.bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  const std::lock_guard lock(mock::gpu().mutex);
  if (mock::is_card("vgpu")) return CUDA_ERROR_NOT_SUPPORTED;
  if (mock::is_card("jetson") && mock::gpu().reserved_bytes + bytes > mock::kDeviceBytes)
    return CUDA_ERROR_OUT_OF_MEMORY;
  mock::gpu().reserved_bytes += bytes;
  *address = mock::map_pages(0, bytes, false);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  const std::lock_guard lock(mock::gpu().mutex);
  mock::gpu().reserved_bytes -= bytes;
  return mock::free_pages(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* pages, size_t bytes, const CUmemAllocationProp* /*properties*/,
                     unsigned long long /*flags*/) {
  *pages = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t /*bytes*/, size_t /*offset*/, CUmemGenericAllocationHandle pages,
                  unsigned long long /*flags*/) {
  return mock::allocate(&address, address, {pages});
}

CUresult cuMemRelease(CUmemGenericAllocationHandle /*pages*/) { return CUDA_SUCCESS; }

CUresult cuMemSetAccess(CUdeviceptr /*address*/, size_t /*bytes*/, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *bytes = size_t{2} << 20U;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const std::lock_guard lock(mock::gpu().mutex);
  const mock::Region* const region = mock::gpu().region_of(address);
  for (unsigned i = 0; region != nullptr && i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *static_cast<unsigned*>(values[i]) = region->type;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_CONTEXT) *static_cast<CUcontext*>(values[i]) = mock::primary_context();
  }
  return CUDA_SUCCESS;
}
