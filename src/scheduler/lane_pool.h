#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "device/device.h"

namespace lw {

// Lends a device's lanes, and shares the budget out between their arenas. A lane is made only when all the others are
// in use. Where memory is short, threads take turns, so that a large request is not starved by small ones.
class LanePool final : public Reclaimer {
 public:
  LanePool(std::shared_ptr<Device> device, size_t max_lanes);

  // What arenas could have between them.
  size_t room() const { return device_->budget()->room(); }

  std::string device_name() const { return device_->name(); }

  bool reclaim(const Attempt& attempt) override;

  // Gives back the arenas of the lanes that are idle.
  void trim();

  // For a forked child, where lanes that are lent never come back, and the lock may be held for ever.
  void abandon_lanes();

  size_t lanes() const;

  // How many threads are waiting for a lane or for memory.
  size_t waiting() const;

 private:
  friend class LaneLease;
  class Turn;

  struct Slot {
    std::unique_ptr<Lane> lane;  // null until it is first used; it belongs to the borrower
    size_t bytes = 0;
    bool is_lent = false;
  };

  using Lock = std::unique_lock<std::mutex>;

  Slot& take(size_t bytes, bool is_urgent, const std::function<std::string()>& what);
  void give_back(Slot& slot) noexcept;

  // These need `mutex_`.
  Slot* smallest_idle(size_t at_least);
  Slot* largest_idle();
  bool is_any_lent(size_t at_least) const;
  bool trim_one(Lock& lock, const Slot* except);
  void mark_idle(Slot& slot) noexcept;

  // Lends the slot, calls `action` on its lane without the lock, and takes it back unless that gives true.
  bool borrow(Slot& slot, Lock& lock, const std::function<bool(Lane&)>& action);

  const std::shared_ptr<Device> device_;
  const size_t max_lanes_;

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::deque<Slot> slots_;
  std::deque<Turn*> turns_;  // only the first may grow or trim a lane
};

// A lane, which goes back to its pool when the lease leaves scope.
class LaneLease {
 public:
  // Waits for a lane with an arena of `bytes`. Throws OutOfMemory, naming `what`, if waiting cannot bring one.
  LaneLease(LanePool& pool, size_t bytes, bool is_urgent, const std::function<std::string()>& what)
      : pool_(pool), slot_(pool.take(bytes, is_urgent, what)) {}
  LaneLease(const LaneLease&) = delete;
  LaneLease& operator=(const LaneLease&) = delete;
  ~LaneLease() { pool_.give_back(slot_); }

  Lane& lane() const { return *slot_.lane; }

 private:
  LanePool& pool_;
  LanePool::Slot& slot_;
};

}  // namespace lw
