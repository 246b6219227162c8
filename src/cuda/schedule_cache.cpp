#include "cuda/schedule_cache.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "cuda/background.h"

namespace lw::cuda {
namespace {

constexpr size_t kMostShapes = 64;

// A capture costs about as much as a few runs save; tuning, far more.
constexpr int64_t kUsesBeforeCapture = 4;
constexpr int64_t kUsesBeforeTuning = 32;

}  // namespace

ScheduleCache::~ScheduleCache() { background::cancel(this); }

ScheduleCache::Entry& ScheduleCache::entry_for(const Sizes& sizes, std::unique_lock<std::mutex>& lock) {
  auto entry = entries_.find(sizes);
  if (entry == entries_.end()) {
    lock.unlock();
    plan::Binding binding = plan::bind(program_.plan(), sizes);
    auto schedule = std::make_shared<const Schedule>(program_, std::move(binding), program_.first_choices(sizes));
    lock.lock();
    if (entries_.size() >= kMostShapes) {
      // Tuned shapes go last, so that a flood of shapes that are seen once does not push them out.
      entries_.erase(std::ranges::min_element(entries_, {}, [&](const auto& other) {
        return other.second.last_use + (other.second.is_tuned ? 64 * static_cast<int64_t>(kMostShapes) : 0);
      }));
    }
    entry = entries_.try_emplace(sizes, Entry{std::move(schedule)}).first;
  }
  entry->second.last_use = ++clock_;
  return entry->second;
}

ScheduleCache::Use ScheduleCache::use(const std::vector<Tensor>& inputs) {
  const Sizes sizes = plan::sizes_of(program_.plan(), inputs);
  std::unique_lock lock(mutex_);
  Entry& entry = entry_for(sizes, lock);
  if (++entry.uses == kUsesBeforeTuning && !entry.is_tuned) {
    background::post(this, [this, sizes](const std::function<bool()>& should_stop) {
      tune_now(sizes, {true, should_stop});
    });
  }
  return {entry.schedule, entry.is_tuned || entry.uses >= kUsesBeforeCapture};
}

void ScheduleCache::warm(const std::vector<Tensor>& inputs) { tune_now(plan::sizes_of(program_.plan(), inputs), {}); }

void ScheduleCache::tune_now(const Sizes& sizes, const TuningOptions& options) {
  std::unique_lock lock(mutex_);
  if (options.in_background && !entries_.contains(sizes)) return;
  const Entry untuned = entry_for(sizes, lock);
  if (untuned.is_tuned) return;
  lock.unlock();

  const plan::Binding& binding = untuned.schedule->binding();
  auto schedule = std::make_shared<const Schedule>(program_, binding, tune(program_, binding, options));
  lock.lock();
  Entry& entry = entry_for(sizes, lock);
  if (!std::exchange(entry.is_tuned, true)) entry.schedule = std::move(schedule);
}

const Placement& ScheduleCache::place(const Use& use, const std::shared_ptr<Arena>& arena, bool caller_is_blocked) {
  arena->grow_to(use.schedule->arena_bytes());
  Placement& placement = use.schedule->placement_in(*arena);
  if (!use.recurs || placement.graph != nullptr || captures_break_) return placement;
  if (caller_is_blocked) {
    capture(*use.schedule, placement);
  } else if (!placement.capture_requested.exchange(true)) {
    const std::lock_guard lock(mutex_);
    deferred_captures_.emplace_back(use.schedule, arena);
  }
  return placement;
}

void ScheduleCache::catch_up() {
  std::unique_lock lock(mutex_);
  const auto deferred = std::exchange(deferred_captures_, {});
  lock.unlock();
  for (const auto& [weak_schedule, weak_arena] : deferred) {
    const std::shared_ptr<const Schedule> schedule = weak_schedule.lock();
    const std::shared_ptr<Arena> arena = weak_arena.lock();
    if (schedule && arena && !captures_break_) capture(*schedule, schedule->placement_in(*arena));
  }
}

void ScheduleCache::capture(const Schedule& schedule, Placement& placement) {
  if (schedule.capture(placement) || captures_break_.exchange(true)) return;
  log(LogLevel::Warning,
      "a CUDA graph could not be captured, as happens when another thread synchronises the device; this model's "
      "further shapes run without graphs, which is slower");
}

}  // namespace lw::cuda
