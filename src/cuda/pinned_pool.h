#pragma once

#include <future>
#include <list>

#include "base/offset_allocator.h"
#include "cuda/resources.h"

namespace lw::cuda {

// A runtime's pinned host memory, cut from a few large slabs, since pinning takes milliseconds and unpinning
// synchronises the device. Safe from any thread.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  using Block = std::shared_ptr<std::byte>;

  PinnedPool(const Gpu& gpu, size_t limit) : gpu_(gpu), limit_(limit) {}
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool();

  // For requests: null if the slabs have no room, and another thread then pins more for next time. Callers may hold
  // outputs for ever, so those leave a quarter of the limit to staging.
  Block try_take_for_staging(size_t bytes) { return try_take(bytes, limit_); }
  Block try_take_for_output(size_t bytes) { return try_take(bytes, limit_ - limit_ / 4); }

  // Pins more where it must. Throws OutOfMemory past the limit.
  Block take(size_t bytes);

  // Pins the first slab, if there is none.
  void prime();

  // Unpins the slabs that are not in use.
  void trim();

  size_t limit() const { return limit_; }
  size_t bytes() const;

 private:
  struct Slab {
    PinnedMemory memory;
    size_t bytes = 0;
    size_t used = 0;
    OffsetAllocator offsets;
  };

  struct Loan;  // what a block owns

  Block try_take(size_t bytes, size_t most_used);

  // These need `mutex_`. `claim` counts a slab for this block as pinned already, and gives its size, or 0.
  Block cut(size_t bytes);
  size_t claim(size_t bytes);

  void pin(size_t claimed);

  const Gpu& gpu_;
  const size_t limit_;

  mutable std::mutex mutex_;  // guards what follows
  std::list<Slab> slabs_;
  size_t pinned_ = 0;
  size_t used_ = 0;
  bool is_growing_ = false;
  bool cannot_pin_ = false;
  std::future<void> growth_;
};

}  // namespace lw::cuda
