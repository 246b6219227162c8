#pragma once

#include "cuda/pinned_pool.h"
#include "cuda/schedule.h"
#include "device/device.h"

namespace lw::cuda {

// How a batch's tensors get into an arena and out of it, and which stay where they are. It needs a Gpu::Scope.
class Transfers {
 public:
  // Starts anew. Outputs that a request leaves empty are dropped. The run's status lands in `status`, which is clear.
  void list(const Schedule& schedule, const Placement& placement, const Batch& batch, plan::Status& status,
            Memory status_memory);

  // Takes the device tensors off the list that kernels had better use where they are.
  void leave_in_place(const Schedule& schedule);

  // The placement's, but for the tensors that kernels read or write in place.
  std::span<void* const> buffers() const { return buffers_; }

  // Has pageable tensors go through the block that it gives. Without one the driver copies them, more slowly.
  PinnedPool::Block stage(PinnedPool& pool);

  size_t bytes_on_the_link() const;

  void upload(Gpu& gpu, CUstream stream) const;
  void download(Gpu& gpu, CUstream stream) const;

  // Once the downloads have ended: copies what was staged to its owners, the status first. Then `check_status` may
  // throw.
  void unstage(const std::function<void()>& check_status) const;

 private:
  struct Transfer {
    std::byte* outside = nullptr;  // the caller's memory; null for zeros
    std::byte* inside = nullptr;   // the arena's
    size_t bytes = 0;
    Memory memory = Memory::Host;
    plan::BufferId buffer = 0;
    std::byte* staged = nullptr;
    bool joins_previous = false;  // one copy serves both
  };

  std::vector<Transfer> uploads_;  // both are in the arena's order
  std::vector<Transfer> downloads_;
  std::vector<void*> buffers_;
};

}  // namespace lw::cuda
