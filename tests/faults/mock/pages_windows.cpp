#include <windows.h>

#include "faults/mock/gpu.h"

namespace mock {

CUdeviceptr map_pages(CUdeviceptr at, size_t bytes, bool is_usable) {
  void* const address = reinterpret_cast<void*>(at);
  if (at != 0 && !is_usable) return VirtualFree(address, bytes, MEM_DECOMMIT) ? at : 0;
  const DWORD kind = (at == 0 ? MEM_RESERVE : 0) | (is_usable ? MEM_COMMIT : 0);
  return reinterpret_cast<CUdeviceptr>(VirtualAlloc(address, bytes, kind, PAGE_READWRITE));
}

// Only the server opens another process's memory.
bool map_file(CUdeviceptr /*at*/, size_t /*bytes*/, const char* /*path*/) { return false; }

bool free_pages(CUdeviceptr address, size_t /*bytes*/) {
  return VirtualFree(reinterpret_cast<void*>(address), 0, MEM_RELEASE);
}

}  // namespace mock
