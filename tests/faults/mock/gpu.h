// A GPU without kernels, on which the CUDA device's host code can run anywhere, and under the sanitizers.
//
// Its memory is mapped host memory. Work is put off until someone waits for it, so memory that is given back too early
// is used after it is gone. Handles are heap objects, whose misuse and leaks AddressSanitizer sees.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

namespace mock {

constexpr size_t kDeviceBytes = size_t{2} << 30U;

struct Region {
  size_t bytes = 0;
  CUmemorytype type = CU_MEMORYTYPE_DEVICE;
};

struct Gpu {
  std::mutex mutex;  // guards what follows
  std::map<CUdeviceptr, Region> regions;
  size_t used_bytes = 0;
  size_t reserved_bytes = 0;
  std::deque<std::function<void()>> pending;  // of all streams, in the order of the calls
  uint64_t finished = 0;
  CUresult fatal_error = CUDA_SUCCESS;

  // These need `mutex`.
  const Region* region_of(CUdeviceptr address) const;
  CUresult finish();

  // What a call that creates something gives, if it cannot.
  CUresult refusal() const;
};

// It lasts from a capture's beginning to its end.
struct Capture {
  CUgraph graph = nullptr;
  bool has_cudnn = false;
};

std::shared_ptr<Capture> capture_of(CUstream stream);

// MOCK_CARD names one that is not an H100: a "vgpu" cannot map memory, and a "jetson" reserves only its own size.
bool is_card(std::string_view name);

Gpu& gpu();
CUcontext primary_context();

// New pages at `at`, or anywhere for 0. Those that are not usable only hold their addresses.
CUdeviceptr map_pages(CUdeviceptr at, size_t bytes, bool is_usable);
bool map_file(CUdeviceptr at, size_t bytes, const char* path);
bool free_pages(CUdeviceptr address, size_t bytes);

}  // namespace mock
