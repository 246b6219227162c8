#pragma once

#include "cuda/schedule.h"
#include "cuda/shared_resources.h"
#include "cuda/tuner.h"

namespace lw::cuda {

// A model's schedules for its recent shapes. A shape starts on the first tier; if it recurs it gets graphs,
// and if it keeps recurring it is tuned in the background. Safe from any thread, inside a Gpu::Scope.
class ScheduleCache {
 public:
  ScheduleCache(const Program& program, SharedResources& shared) : program_(program), shared_(shared) {}
  ScheduleCache(const ScheduleCache&) = delete;
  ScheduleCache& operator=(const ScheduleCache&) = delete;
  ~ScheduleCache();

  struct Use {
    std::shared_ptr<const Schedule> schedule;
    bool recurs = false;
  };

  // Counts one run at these sizes. A tuned schedule may need a larger arena than the binding's.
  Use use(const plan::Binding& binding, bool may_be_tuned);

  // Tunes now, and builds graphs for each of the arenas.
  void warm(const plan::Binding& binding, bool may_be_tuned, const std::vector<std::shared_ptr<Arena>>& arenas);

  // The schedule's placement in the arena, with graphs if the shape recurs.
  Placement& place(const Use& use, const Arena& arena);

 private:
  struct Entry {
    std::shared_ptr<const Schedule> plain;  // either may be null
    std::shared_ptr<const Schedule> tuned;
    int64_t uses = 0;
    int64_t last_use = 0;
    int64_t streak = 0;  // uses that count towards tuning
    int64_t streak_start = 0;
    bool awaits_tuning = false;
    bool is_warmed = false;
  };

  using Lock = std::unique_lock<std::mutex>;

  // Gives the entry with a schedule that will do. It may let go of the lock meanwhile.
  Entry& entry_for(const plan::Binding& binding, bool may_be_tuned, Lock& lock);
  void count_towards_tuning(Entry& entry, const plan::Binding& binding);
  void tune_now(const plan::Binding& binding, const TuningOptions& options);
  void evict_oldest(int64_t least_age);
  void build_graphs(const Schedule& schedule, Placement& placement);

  const Program& program_;
  SharedResources& shared_;
  std::mutex mutex_;  // guards the members below
  std::map<Sizes, Entry> entries_;
  int64_t clock_ = 0;
  int awaiting_tuning_ = 0;
};

}  // namespace lw::cuda
