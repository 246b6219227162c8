#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "device/device.h"

namespace lw {

// Lends a device's lanes, first come, first served, and makes a lane only when all the others are in use.
class LanePool {
 public:
  LanePool(std::shared_ptr<Device> device, size_t max_lanes);

  // How many threads are waiting for a lane.
  size_t waiting() const;

 private:
  friend class LaneLease;

  // The right to one lane; null until that lane is made.
  using Slot = std::unique_ptr<Lane>;

  struct Waiter {
    std::condition_variable wake;
    bool served = false;
    Slot slot;
  };

  Slot take();
  void give_back(Slot slot) noexcept;

  const std::shared_ptr<Device> device_;

  mutable std::mutex mutex_;     // guards what follows, and each Waiter
  std::vector<Slot> idle_;       // the most recently used is last: its graphs and staging are warm
  std::deque<Waiter*> waiters_;  // empty unless `idle_` is
};

// A lane, which goes back to its pool when the lease leaves scope.
class LaneLease {
 public:
  // Waits for a lane. Throws what the device throws if it cannot make one.
  explicit LaneLease(LanePool& pool);
  LaneLease(const LaneLease&) = delete;
  LaneLease& operator=(const LaneLease&) = delete;
  ~LaneLease() { pool_.give_back(std::move(slot_)); }

  Lane& lane() const { return *slot_; }

 private:
  LanePool& pool_;
  LanePool::Slot slot_;
};

}  // namespace lw
