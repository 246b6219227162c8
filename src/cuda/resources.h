// Owners of CUDA objects. Creating one needs a Gpu::Scope; destroying one does not.
#pragma once

#include <memory>
#include <vector>

#include "cuda/gpu.h"

namespace lw::cuda {

inline CUdeviceptr as_device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

CUresult free_device_memory(std::byte* address);

template <auto destroy>
struct Deleter {
  const Gpu* gpu = nullptr;

  template <typename Object>
  void operator()(Object* object) const noexcept {
    const Gpu::Scope scope(*gpu);
    if constexpr (std::is_member_pointer_v<decltype(destroy)>) {
      (driver().*destroy)(object);
    } else {
      destroy(object);
    }
  }
};

using Stream = std::unique_ptr<CUstream_st, Deleter<&Driver::cuStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Deleter<&Driver::cuEventDestroy>>;
using Graph = std::unique_ptr<CUgraph_st, Deleter<&Driver::cuGraphDestroy>>;
using ExecutableGraph = std::unique_ptr<CUgraphExec_st, Deleter<&Driver::cuGraphExecDestroy>>;

// Allocating or freeing either can synchronise the device.
using DeviceMemory = std::unique_ptr<std::byte, Deleter<free_device_memory>>;
using PinnedMemory = std::unique_ptr<std::byte, Deleter<&Driver::cuMemFreeHost>>;

// It does not synchronise with the default stream.
Stream create_stream(const Gpu& gpu);
Stream create_urgent_stream(const Gpu& gpu);
Event create_event(const Gpu& gpu, unsigned flags = CU_EVENT_DISABLE_TIMING);

// Outside any budget.
DeviceMemory allocate_device(const Gpu& gpu, size_t bytes);
PinnedMemory allocate_pinned(const Gpu& gpu, size_t bytes);

void copy_async(void* to, const void* from, size_t bytes, CUstream stream);

// For pinned memory. Naming the direction spares the driver two lookups.
void upload_async(void* to, const void* from, size_t bytes, CUstream stream);
void download_async(void* to, const void* from, size_t bytes, CUstream stream);

void fill_async(void* to, unsigned char byte, size_t bytes, CUstream stream);
void synchronise(CUstream stream);

// Also true of an event that was never recorded, and after a failure, which waiting for it reports.
bool is_complete(const Event& event);

}  // namespace lw::cuda
