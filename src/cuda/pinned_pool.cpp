#include "cuda/pinned_pool.h"

#include <algorithm>

#include "base/log.h"
#include "base/pages.h"
#include "base/spin.h"
#include "plan/binding.h"

namespace lw::cuda {
namespace {

constexpr size_t kLeastSlabBytes = size_t{32} << 20U;

// Below this, a slab has room for several blocks like the one that calls for it.
constexpr size_t kLargestSharedSlabBytes = size_t{128} << 20U;

}  // namespace

PinnedPool::~PinnedPool() {
  if (growth_.valid()) growth_.wait();
}

struct PinnedPool::Loan {
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    if (!pool) return;
    const auto lock = lock_eagerly(pool->mutex_);
    pool->used_ -= bytes;
    slab->used -= bytes;
    try {
      if (slab->used > 0) slab->offsets.release(offset, bytes);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the range is lost until the slab is empty
    }
    if (slab->used == 0) slab->offsets = OffsetAllocator();
  }

  std::shared_ptr<PinnedPool> pool;  // null until it has memory
  Slab* slab = nullptr;
  size_t offset = 0;
  size_t bytes = 0;
};

PinnedPool::Block PinnedPool::cut(size_t bytes) {
  const auto loan = std::make_shared<Loan>();
  for (Slab& slab : slabs_) {
    const std::optional<size_t> offset = slab.offsets.allocate(bytes, slab.bytes);
    if (!offset) continue;
    slab.used += bytes;
    used_ += bytes;
    loan->pool = shared_from_this();
    loan->slab = &slab;
    loan->offset = *offset;
    loan->bytes = bytes;
    return {loan, slab.memory.get() + *offset};
  }
  return nullptr;
}

size_t PinnedPool::claim(size_t bytes) {
  const size_t wanted = std::max(bytes, std::clamp(4 * bytes, kLeastSlabBytes, kLargestSharedSlabBytes));
  const size_t claimed = std::min(in_whole_pages(wanted), limit_ - pinned_);
  if (claimed < bytes) return 0;
  pinned_ += claimed;
  return claimed;
}

void PinnedPool::pin(size_t claimed) {
  try {
    const Gpu::Scope scope(gpu_);
    PinnedMemory memory = allocate_pinned(gpu_, claimed);
    const std::lock_guard lock(mutex_);
    slabs_.push_back({std::move(memory), claimed, 0, OffsetAllocator()});
  } catch (...) {
    const std::lock_guard lock(mutex_);
    pinned_ -= claimed;
    throw;
  }
}

PinnedPool::Block PinnedPool::try_take(size_t bytes, size_t most_used) {
  bytes = plan::aligned_size(bytes);
  const auto lock = lock_eagerly(mutex_);
  if (used_ + bytes > most_used) return nullptr;
  if (Block block = cut(bytes)) return block;
  const size_t claimed = is_growing_ || cannot_pin_ ? 0 : claim(bytes);
  if (claimed == 0) return nullptr;

  const auto grow = [this, claimed] {
    const auto finish = [this](bool has_failed) {
      const std::lock_guard done(mutex_);
      is_growing_ = false;
      cannot_pin_ = has_failed;
    };
    try {
      pin(claimed);
      finish(false);
    } catch (const std::exception& error) {
      finish(true);
      log(LogLevel::Warning, text("{}; further copies go through pageable memory, which is slower", error.what()));
    }
  };
  try {
    growth_ = std::async(std::launch::async, grow);
    is_growing_ = true;
  } catch (const std::exception&) {
    pinned_ -= claimed;
  }
  return nullptr;
}

PinnedPool::Block PinnedPool::take(size_t bytes) {
  bytes = plan::aligned_size(bytes);
  for (bool has_trimmed = false;;) {
    std::unique_lock lock(mutex_);
    if (Block block = cut(bytes)) return block;
    const size_t claimed = claim(bytes);
    const bool is_growing = is_growing_;
    if (claimed == 0 && has_trimmed && !is_growing) {
      fail(ErrorKind::OutOfMemory,
           "a pinned tensor needs {} in one piece, and {} of the {} pinned budget are in use; raise pinned_budget, or "
           "release pinned tensors and outputs",
           format_bytes(bytes), format_bytes(used_), format_bytes(limit_));
    }
    lock.unlock();
    if (claimed != 0) {
      pin(claimed);
    } else if (is_growing) {
      std::this_thread::yield();
    } else {
      trim();
      has_trimmed = true;
    }
  }
}

void PinnedPool::prime() {
  std::unique_lock lock(mutex_);
  const size_t claimed = pinned_ == 0 ? claim(1) : 0;
  lock.unlock();
  if (claimed != 0) pin(claimed);
}

void PinnedPool::trim() {
  std::list<Slab> unused;
  std::unique_lock lock(mutex_);
  size_t bytes = 0;
  for (auto slab = slabs_.begin(); slab != slabs_.end();) {
    const auto current = slab++;
    if (current->used > 0) continue;
    bytes += current->bytes;
    unused.splice(unused.end(), slabs_, current);
  }
  lock.unlock();
  unused.clear();
  lock.lock();
  pinned_ -= bytes;
  cannot_pin_ = false;
}

size_t PinnedPool::bytes() const {
  const std::lock_guard lock(mutex_);
  return pinned_;
}

}  // namespace lw::cuda
