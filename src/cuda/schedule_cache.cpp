#include "cuda/schedule_cache.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/spin.h"
#include "cuda/background.h"

namespace lw::cuda {
namespace {

constexpr size_t kMostShapes = 256;

// Building a graph costs about as much as a few runs save.
constexpr int64_t kUsesBeforeGraphs = 4;

// Tuning costs seconds, and pauses requests. It is for a shape that has a thirtieth of the traffic, or a long history.
constexpr int64_t kUsesBeforeTuning = 32;
constexpr int64_t kLongestStreak = 1024;
constexpr int64_t kUsesOfALongHistory = 4096;
constexpr int kMostAwaitingTuning = 16;

// In runs of the model. It keeps a flood of shapes that are seen once from pushing out those that took work.
constexpr int64_t kAgeOfAStaleShape = 16384;

}  // namespace

ScheduleCache::~ScheduleCache() { background::cancel(this); }

ScheduleCache::Entry& ScheduleCache::entry_for(const plan::Binding& binding, bool may_be_tuned, Lock& lock) {
  auto found = entries_.find(binding.sizes);
  if (found == entries_.end() || !(found->second.plain || (may_be_tuned && found->second.tuned))) {
    const bool is_new = found == entries_.end();
    lock.unlock();
    const uint64_t loaded = kernels_loaded_by_this_thread();
    auto schedule = std::make_shared<const Schedule>(program_, binding, program_.first_choices(binding.sizes));
    shared_.variants_compiled += kernels_loaded_by_this_thread() - loaded;
    if (is_new) evict_oldest(0);
    lock.lock();
    found = entries_.try_emplace(binding.sizes).first;
    if (!found->second.plain) found->second.plain = std::move(schedule);
  }
  found->second.last_use = ++clock_;
  return found->second;
}

// With an age of 0, it makes room for a new shape. Otherwise it makes room for a graph.
void ScheduleCache::evict_oldest(int64_t least_age) {
  decltype(entries_)::node_type evicted;  // its graphs are destroyed after the lock is let go
  const std::lock_guard lock(mutex_);
  if (entries_.size() < (least_age == 0 ? kMostShapes : 1)) return;
  const auto oldest = std::ranges::min_element(entries_, {}, [&](const auto& other) {
    const Entry& entry = other.second;
    return entry.last_use + (entry.tuned || entry.is_warmed ? kAgeOfAStaleShape : 0);
  });
  if (clock_ - oldest->second.last_use >= least_age) evicted = entries_.extract(oldest);
}

ScheduleCache::Use ScheduleCache::use(const plan::Binding& binding, bool may_be_tuned) {
  Lock lock = lock_eagerly(mutex_);
  Entry& entry = entry_for(binding, may_be_tuned, lock);
  ++entry.uses;
  if (may_be_tuned && entry.tuned) return {entry.tuned, true};
  if (may_be_tuned) count_towards_tuning(entry, binding);
  return {entry.plain, entry.is_warmed || entry.uses >= kUsesBeforeGraphs};
}

void ScheduleCache::count_towards_tuning(Entry& entry, const plan::Binding& binding) {
  if (entry.awaits_tuning || entry.tuned) return;
  if (entry.streak++ == 0) entry.streak_start = clock_;
  if (entry.streak < kUsesBeforeTuning) return;
  entry.streak = 0;
  const bool is_worth_it = clock_ - entry.streak_start <= kLongestStreak || entry.uses >= kUsesOfALongHistory;
  if (!is_worth_it || awaiting_tuning_ == kMostAwaitingTuning) return;
  const auto job = [this, binding](const std::function<bool()>& should_stop) {
    Lock lock(mutex_);
    --awaiting_tuning_;
    const auto found = entries_.find(binding.sizes);
    if (found == entries_.end() || found->second.tuned) return;
    lock.unlock();
    tune_now(binding, {true, should_stop});
  };
  try {
    background::post(this, job);
  } catch (const std::system_error&) {
    return;  // no thread can be started; the next streak tries again
  }
  entry.awaits_tuning = true;
  ++awaiting_tuning_;
}

void ScheduleCache::tune_now(const plan::Binding& binding, const TuningOptions& options) {
  std::optional<std::vector<Launcher>> launchers = tune(program_, binding, shared_, options);
  std::shared_ptr<const Schedule> schedule;
  if (launchers) schedule = std::make_shared<const Schedule>(program_, binding, *std::move(launchers));

  std::shared_ptr<const Schedule> replaced;  // its graphs are destroyed after the lock is let go
  Lock lock(mutex_);
  Entry& entry = entry_for(binding, true, lock);
  entry.awaits_tuning = false;
  if (!schedule) entry.streak = -kLongestStreak;  // memory was short; it may not be later
  if (!schedule || entry.tuned) return;
  entry.tuned = std::move(schedule);
  replaced = std::exchange(entry.plain, nullptr);
  ++shared_.shapes_tuned;
}

void ScheduleCache::warm(const plan::Binding& binding, bool may_be_tuned,
                         const std::vector<std::shared_ptr<Arena>>& arenas) {
  Lock lock(mutex_);
  if (may_be_tuned && !entry_for(binding, true, lock).tuned) {
    lock.unlock();
    tune_now(binding, {});
    lock.lock();
  }
  Entry& entry = entry_for(binding, may_be_tuned, lock);
  entry.is_warmed = true;
  const std::shared_ptr<const Schedule> schedule = may_be_tuned && entry.tuned ? entry.tuned : entry.plain;
  lock.unlock();
  if (shared_.graphs == Graphs::Off) return;
  for (const std::shared_ptr<Arena>& arena : arenas) {
    if (!arena->may_move()) build_graphs(*schedule, schedule->placement_in(*arena));
  }
}

Placement& ScheduleCache::place(const Use& use, const Arena& arena) {
  Placement& placement = use.schedule->placement_in(arena);
  if (use.recurs && shared_.graphs == Graphs::On) build_graphs(*use.schedule, placement);
  return placement;
}

void ScheduleCache::build_graphs(const Schedule& schedule, Placement& placement) {
  if (!schedule.build_graphs(placement, *shared_.driver_memory)) evict_oldest(kAgeOfAStaleShape);
}

}  // namespace lw::cuda
