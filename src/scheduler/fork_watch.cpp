#include "scheduler/fork_watch.h"

#include <set>

#include "base/fork.h"
#include "scheduler/scheduler.h"

namespace lw {
namespace {

struct Watched {
  std::mutex mutex;  // guards `schedulers`; taken before any scheduler's own
  std::set<Scheduler*> schedulers;
};

// It outlives the schedulers that statics hold.
Watched& watched() {
  static auto& all = *new Watched;
  return all;
}

}  // namespace

ForkWatch::ForkWatch(Scheduler& scheduler) : scheduler_(scheduler) {
  Watched& all = watched();
  static std::once_flag registered;
  std::call_once(registered, [] { around_fork(hold_all, release_all, restart_all); });
  const std::lock_guard lock(all.mutex);
  all.schedulers.insert(&scheduler);
}

ForkWatch::~ForkWatch() {
  const std::lock_guard lock(watched().mutex);
  watched().schedulers.erase(&scheduler_);
}

void ForkWatch::hold_all() {
  watched().mutex.lock();
  for (Scheduler* scheduler : watched().schedulers) scheduler->mutex_.lock();
}

void ForkWatch::release_all() {
  for (Scheduler* scheduler : watched().schedulers) scheduler->mutex_.unlock();
  watched().mutex.unlock();
}

void ForkWatch::restart_all() {
  for (Scheduler* scheduler : watched().schedulers) scheduler->restart_after_fork();
  release_all();
}

}  // namespace lw
