#include "cuda/stream_lanes.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace lw::cuda {
namespace {

// With more streams than this at once, some wait on the GPU for one another's arenas.
constexpr size_t kMostLanes = 16;

constexpr size_t kStatusesInABlock = 4096;

}  // namespace

StreamLanes::StreamLane& StreamLanes::add_lane() {
  return lanes_.emplace_back(StreamLane{std::make_shared<Arena>(gpu_, budget_), create_event(gpu_)});
}

// The stream's own last lane, else an idle one, else a new one, else the one that was used longest ago. Where the
// budget has no room for another such arena, streams take turns at those that are large enough.
StreamLanes::StreamLane* StreamLanes::choose_lane(StreamId stream, size_t bytes) {
  const auto is_large_enough = [&](const StreamLane& lane) { return lane.bytes >= bytes; };
  const Budget::Figures figures = budget_->figures();
  const bool must_share = figures.limit != 0 && figures.total + in_whole_pages(bytes) > figures.limit &&
                          std::ranges::any_of(lanes_, is_large_enough);
  std::vector<StreamLane*> available;
  for (StreamLane& lane : lanes_) {
    if (must_share && !is_large_enough(lane)) continue;
    // Another thread is enqueuing on this stream: waiting for it costs less than a second arena.
    if (lane.last_stream == stream) return lane.is_lent ? nullptr : &lane;
    if (!lane.is_lent) available.push_back(&lane);
  }
  std::ranges::sort(available, {}, &StreamLane::last_use);
  const auto idle = std::ranges::find_if(available, [](const StreamLane* lane) { return is_complete(lane->done); });
  if (idle != available.end()) return *idle;
  if (!must_share && lanes_.size() < kMostLanes) return &add_lane();
  return available.empty() ? nullptr : available.front();
}

void StreamLanes::with_arena(CUstream stream, size_t bytes, const std::function<std::string()>& what,
                             const std::function<void(const std::shared_ptr<Arena>&)>& enqueue) {
  StreamId identity = 0;
  check(driver().cuStreamGetId(stream, &identity), "use the stream");
  bool is_ordered = false;
  StreamLane* lane = nullptr;
  // A lane is held only while it is certain to be used, so that whoever makes room can take any other.
  const auto try_to_borrow = [&] {
    std::unique_lock lock(mutex_);
    lane_returned_.wait(lock, [&] { return (lane = choose_lane(identity, bytes)) != nullptr; });
    if (!lane->arena->try_grow(bytes)) return false;
    lane->bytes = lane->arena->bytes();
    lane->is_lent = true;
    is_ordered = std::exchange(lane->last_stream, identity) == identity;
    lane->last_use = ++clock_;
    return true;
  };
  {
    // Otherwise busy streams would keep their arenas from whoever waits for the memory.
    std::unique_lock lock(mutex_);
    lane_returned_.wait(lock, [&] { return reclaimers_ == 0; });
  }
  if (!try_to_borrow()) budget_->obtain(Use::Arenas, in_whole_pages(bytes), try_to_borrow, what);

  // Also after a failure, part of the work may be on the stream.
  const auto give_back = [&](StreamLane* lent) {
    driver().cuEventRecord(lent->done.get(), stream);
    const std::lock_guard lock(mutex_);
    lent->bytes = lent->arena->bytes();
    lent->is_lent = false;
    lane_returned_.notify_all();
  };
  const std::unique_ptr<StreamLane, decltype(give_back)> loan(lane, give_back);
  if (!is_ordered) check(driver().cuStreamWaitEvent(stream, lane->done.get(), 0), "order work on the stream");
  enqueue(lane->arena);
}

std::vector<std::shared_ptr<Arena>> StreamLanes::arenas() {
  const std::lock_guard lock(mutex_);
  if (lanes_.empty()) add_lane();
  std::vector<std::shared_ptr<Arena>> all;
  all.reserve(lanes_.size());
  for (const StreamLane& lane : lanes_) all.push_back(lane.arena);
  return all;
}

bool StreamLanes::trim() {
  const Gpu::Scope scope(gpu_);
  const std::lock_guard lock(mutex_);
  bool is_any_busy = false;
  for (StreamLane& lane : lanes_) {
    if (lane.bytes == 0) continue;
    if (lane.is_lent || !is_complete(lane.done)) {
      is_any_busy = true;
    } else {
      lane.arena->trim();
      lane.bytes = 0;
    }
  }
  return is_any_busy;
}

// A caller's stream may be stalled for good, so this waits only so long.
bool StreamLanes::reclaim(const Attempt& attempt) {
  const auto count = [this](int change) {
    const std::lock_guard lock(mutex_);
    reclaimers_ += change;
    lane_returned_.notify_all();
  };
  const auto leave = [&](StreamLanes*) { count(-1); };
  count(1);
  const std::unique_ptr<StreamLanes, decltype(leave)> reclaiming(this, leave);

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (true) {
    const bool is_any_busy = trim();
    if (attempt()) return true;
    if (!is_any_busy || std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

std::shared_ptr<Completion> StreamLanes::take_completion() {
  std::unique_lock lock(mutex_);
  if (!released_.empty() && is_complete(released_.front().done)) {
    lent_.splice(lent_.begin(), released_, released_.begin());
  } else {
    // One that is still pending goes to the back, so that a stalled stream does not block the rest.
    if (!released_.empty()) released_.splice(released_.end(), released_, released_.begin());
    const size_t count = lent_.size() + released_.size();
    if (count / kStatusesInABlock == status_blocks_.size()) {
      status_blocks_.push_back(allocate_pinned(gpu_, kStatusesInABlock * sizeof(plan::Status)));
    }
    lent_.push_front(
        {reinterpret_cast<plan::Status*>(status_blocks_.back().get()) + count % kStatusesInABlock, create_event(gpu_)});
  }
  const auto completion = lent_.begin();
  lock.unlock();  // if the pointer cannot be made, its deleter runs at once
  *completion->status = {};
  return {&*completion, [self = shared_from_this(), completion](Completion*) {
            const std::lock_guard release_lock(self->mutex_);
            self->released_.splice(self->released_.end(), self->lent_, completion);
          }};
}

void StreamLanes::drain() noexcept {
  for (size_t i = 0;; ++i) {
    std::unique_lock lock(mutex_);
    if (i == lanes_.size()) return;
    CUevent event = lanes_[i].done.get();
    lock.unlock();
    driver().cuEventSynchronize(event);
  }
}

}  // namespace lw::cuda
