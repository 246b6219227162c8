#include "scheduler/lane_pool.h"

#include <utility>

namespace lw {

LanePool::LanePool(std::shared_ptr<Device> device, size_t max_lanes) : device_(std::move(device)), idle_(max_lanes) {
  ensure(max_lanes > 0, "a pool has a lane");
}

size_t LanePool::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiters_.size();
}

LanePool::Slot LanePool::take() {
  std::unique_lock lock(mutex_);
  if (!idle_.empty()) {
    Slot slot = std::move(idle_.back());
    idle_.pop_back();
    return slot;
  }
  Waiter waiter;
  waiters_.push_back(&waiter);
  waiter.wake.wait(lock, [&] { return waiter.served; });
  return std::move(waiter.slot);
}

void LanePool::give_back(Slot slot) noexcept {
  const std::lock_guard lock(mutex_);
  if (waiters_.empty()) {
    const auto place = slot ? idle_.end() : idle_.begin();
    idle_.insert(place, std::move(slot));
    return;
  }
  // The slot never lies idle in between, or a thread in a tight loop would take it again before the waiter woke.
  Waiter& longest = *waiters_.front();
  waiters_.pop_front();
  longest.slot = std::move(slot);
  longest.served = true;
  longest.wake.notify_one();  // under the lock, which keeps the waiter's stack frame alive
}

LaneLease::LaneLease(LanePool& pool) : pool_(pool), slot_(pool.take()) {
  if (slot_) return;
  try {
    slot_ = pool.device_->create_lane();
  } catch (...) {
    pool.give_back(nullptr);
    throw;
  }
}

}  // namespace lw
