#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults/mock/gpu.h"

namespace mock {

CUdeviceptr map_pages(CUdeviceptr at, size_t bytes, bool is_usable) {
  const int access = is_usable ? PROT_READ | PROT_WRITE : PROT_NONE;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at == 0 ? 0 : MAP_FIXED);
  return reinterpret_cast<CUdeviceptr>(mmap(reinterpret_cast<void*>(at), bytes, access, flags, -1, 0));
}

bool map_file(CUdeviceptr at, size_t bytes, const char* path) {
  const int file = open(path, O_RDWR | O_CLOEXEC);
  const void* mapped =
      mmap(reinterpret_cast<void*>(at), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  close(file);
  return mapped != MAP_FAILED;
}

bool free_pages(CUdeviceptr address, size_t bytes) { return munmap(reinterpret_cast<void*>(address), bytes) == 0; }

}  // namespace mock
