#pragma once

#include "cuda/schedule.h"
#include "cuda/tuner.h"

namespace lw::cuda {

// A model's schedules for its recent shapes. A shape starts on the first tier; if it recurs it is captured as a graph,
// and if it keeps recurring it is tuned in the background. Safe from any thread, inside a Gpu::Scope.
class ScheduleCache {
 public:
  explicit ScheduleCache(const Program& program) : program_(program) {}
  ScheduleCache(const ScheduleCache&) = delete;
  ScheduleCache& operator=(const ScheduleCache&) = delete;
  ~ScheduleCache();

  struct Use {
    std::shared_ptr<const Schedule> schedule;
    bool recurs = false;
  };

  // Counts one run of these inputs.
  Use use(const std::vector<Tensor>& inputs);

  void warm(const std::vector<Tensor>& inputs);

  // Grows the arena, and gives the schedule's placement in it. A capture can be broken by the program's own calls, so
  // it is made only while the caller is blocked, and otherwise left for catch_up().
  const Placement& place(const Use& use, const std::shared_ptr<Arena>& arena, bool caller_is_blocked);
  void catch_up();

 private:
  struct Entry {
    std::shared_ptr<const Schedule> schedule;
    int64_t uses = 0;
    int64_t last_use = 0;
    bool is_tuned = false;
  };

  Entry& entry_for(const Sizes& sizes, std::unique_lock<std::mutex>& lock);
  void tune_now(const Sizes& sizes, const TuningOptions& options);
  void capture(const Schedule& schedule, Placement& placement);

  const Program& program_;
  std::mutex mutex_;  // guards the members below
  std::map<Sizes, Entry> entries_;
  int64_t clock_ = 0;
  std::vector<std::pair<std::weak_ptr<const Schedule>, std::weak_ptr<Arena>>> deferred_captures_;
  std::atomic<bool> captures_break_ = false;
};

}  // namespace lw::cuda
