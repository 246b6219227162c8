#include "scheduler/lane_pool.h"

#include <algorithm>
#include <utility>

#include "base/spin.h"
#include "trace/span.h"

namespace lw {

// A place in the line of threads that could not take a lane at once. It is made and destroyed under the pool's lock.
class LanePool::Turn {
 public:
  Turn(LanePool& pool, size_t wanted, bool is_urgent) : bytes(wanted), pool_(pool), is_urgent_(is_urgent) {
    // The second in line keeps its place, or urgent work could hold it back for ever.
    auto& turns = pool.turns_;
    const auto first_movable = turns.begin() + std::min<ptrdiff_t>(std::ssize(turns), 2);
    const auto is_ordinary = [](const Turn* turn) { return !turn->is_urgent_; };
    turns.insert(is_urgent ? std::find_if(first_movable, turns.end(), is_ordinary) : turns.end(), this);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    std::erase(pool_.turns_, this);
    pool_.changed_.notify_all();
  }

  bool has_come() const { return pool_.turns_.front() == this; }

  const size_t bytes;
  bool needs_others_idle = false;

 private:
  LanePool& pool_;
  const bool is_urgent_;
};

LanePool::LanePool(std::shared_ptr<Device> device, size_t max_lanes)
    : device_(std::move(device)), max_lanes_(max_lanes) {
  ensure(max_lanes > 0, "a pool has a lane");
}

size_t LanePool::lanes() const {
  const std::lock_guard lock(mutex_);
  return slots_.size();
}

void LanePool::abandon_lanes() {
  std::construct_at(&mutex_);
  std::construct_at(&changed_);
  std::construct_at(&slots_);
  std::construct_at(&turns_);
}

size_t LanePool::waiting() const {
  const std::lock_guard lock(mutex_);
  return turns_.size();
}

LanePool::Slot* LanePool::smallest_idle(size_t at_least) {
  Slot* best = nullptr;
  for (Slot& slot : slots_) {
    if (!slot.is_lent && slot.lane && slot.bytes >= at_least && (best == nullptr || slot.bytes < best->bytes))
      best = &slot;
  }
  return best;
}

LanePool::Slot* LanePool::largest_idle() {
  Slot* best = nullptr;
  for (Slot& slot : slots_) {
    if (!slot.is_lent && (best == nullptr || slot.bytes > best->bytes)) best = &slot;
  }
  return best == nullptr && slots_.size() < max_lanes_ ? &slots_.emplace_back() : best;
}

bool LanePool::is_any_lent(size_t at_least) const {
  return std::ranges::any_of(slots_, [&](const Slot& slot) { return slot.is_lent && slot.bytes >= at_least; });
}

void LanePool::mark_idle(Slot& slot) noexcept {
  slot.bytes = slot.lane ? slot.lane->bytes() : 0;
  slot.is_lent = false;
  if (!turns_.empty()) changed_.notify_all();
}

bool LanePool::borrow(Slot& slot, Lock& lock, const std::function<bool(Lane&)>& action) {
  slot.is_lent = true;
  lock.unlock();
  bool is_kept = false;
  try {
    if (!slot.lane) slot.lane = device_->create_lane();
    is_kept = action(*slot.lane);
  } catch (...) {
    lock.lock();
    mark_idle(slot);
    throw;
  }
  lock.lock();
  slot.bytes = slot.lane->bytes();
  if (!is_kept) mark_idle(slot);
  return is_kept;
}

bool LanePool::trim_one(Lock& lock, const Slot* except) {
  const auto is_spare = [&](const Slot& slot) { return !slot.is_lent && slot.bytes > 0 && &slot != except; };
  const auto spare = std::ranges::find_if(slots_, is_spare);
  if (spare == slots_.end()) return false;
  borrow(*spare, lock, [](Lane& lane) {
    lane.trim();
    return false;
  });
  return true;
}

LanePool::Slot& LanePool::take(size_t bytes, bool is_urgent, const std::function<std::string()>& what) {
  Lock lock = lock_eagerly(mutex_);
  // A lane that is too small for the first in line is of no use to it, unless it needs that lane's memory.
  const auto take_fitting = [&](const Turn* first) -> Slot* {
    Slot* const slot = smallest_idle(bytes);
    if (slot == nullptr || (first != nullptr && (first->needs_others_idle || slot->bytes >= first->bytes)))
      return nullptr;
    slot->is_lent = true;
    return slot;
  };
  if (Slot* slot = take_fitting(turns_.empty() ? nullptr : turns_.front())) return *slot;

  const size_t pages = in_whole_pages(bytes);
  if (pages > room()) {
    lock.unlock();
    device_->budget()->obtain(
        Use::Arenas, pages, [&] { return pages <= room(); }, what, this);
    lock.lock();
  }
  Turn turn(*this, bytes, is_urgent);
  // No more batches start than there are lanes, so it is memory that this one waits for.
  std::optional<trace::Span> waiting;
  const auto wait = [&] {
    if (!waiting) waiting.emplace(trace::Kind::MemoryWait, [&] { return trace::Subject{device_name()}; });
    changed_.wait(lock);
  };
  while (true) {
    if (Slot* slot = take_fitting(turn.has_come() ? nullptr : turns_.front())) return *slot;
    Slot* const slot = turn.has_come() ? largest_idle() : nullptr;
    if (slot == nullptr) {
      wait();
      continue;
    }
    if (borrow(*slot, lock, [&](Lane& lane) { return lane.try_grow(bytes); })) return *slot;
    if (smallest_idle(bytes) != nullptr) continue;

    // Waiting for a lane that is large enough moves no memory, so the arenas settle at sizes that suit the traffic.
    turn.needs_others_idle = is_urgent || !is_any_lent(bytes);
    if (turn.needs_others_idle && trim_one(lock, slot)) continue;
    if (is_any_lent(0)) {
      wait();
      continue;
    }
    borrow(*slot, lock, [&](Lane& lane) {
      device_->budget()->obtain(
          Use::Arenas, pages, [&] { return lane.try_grow(bytes); }, what, this);
      return true;
    });
    return *slot;
  }
}

void LanePool::give_back(Slot& slot) noexcept {
  const Lock lock = lock_eagerly(mutex_);
  mark_idle(slot);
}

bool LanePool::reclaim(const Attempt& attempt) {
  Lock lock(mutex_);
  Turn turn(*this, 0, false);
  turn.needs_others_idle = true;
  changed_.wait(lock, [&] { return turn.has_come(); });
  const auto relock = [](Lock* unlocked) { unlocked->lock(); };
  while (true) {
    // Another thread may trim lanes meanwhile, so only an attempt that began with all of them empty is the last.
    const bool is_last = smallest_idle(1) == nullptr && !is_any_lent(0);
    {
      lock.unlock();
      const std::unique_ptr<Lock, decltype(relock)> locked_again(&lock, relock);
      if (attempt()) return true;
    }
    if (is_last) return false;
    changed_.wait(lock, [&] { return smallest_idle(1) != nullptr || !is_any_lent(0); });
    trim_one(lock, nullptr);
  }
}

void LanePool::trim() {
  Lock lock(mutex_);
  // Busy lanes grow again meanwhile, so this makes only one pass.
  for (size_t left = slots_.size(); left > 0 && trim_one(lock, nullptr);) --left;
}

}  // namespace lw
