// Decides which model's batch starts next. It has no threads, locks or clock of its own. Only `add` throws, having
// changed nothing: a request that has been taken must end, even when the host has no memory left.
#pragma once

#include "scheduler/model_queue.h"
#include "scheduler/tally.h"

namespace lw {

// What the dispatcher leaves for its caller to do, after letting go of the lock.
struct Consequences {
  Chain<RunningBatch> started;
  std::vector<Job*> finished;
  Chain<Job> withdrawn;                         // they have ended without starting
  std::list<std::shared_ptr<ModelQueue>> idle;  // the last reference to one unloads its model
};

class Dispatcher {
 public:
  explicit Dispatcher(size_t lanes) : lanes_(lanes) {}

  void add(const std::shared_ptr<ModelQueue>& queue, Job& job, Clock::time_point now, Consequences& out);
  // The same, but nothing starts until `advance`.
  void enter(const std::shared_ptr<ModelQueue>& queue, Job& job, Clock::time_point now);
  void finish(RunningBatch& running, Clock::time_point now, Consequences& out);

  // False if the job has started or ended.
  bool cancel(Job& job, Clock::time_point now, Consequences& out);

  // Ends the jobs whose deadline has passed, and starts what can start.
  void advance(Clock::time_point now, Consequences& out);

  // Forgets the jobs that wait or run, without telling them.
  void abandon_work();

  // No waiting job's deadline is earlier.
  Clock::time_point earliest_deadline() const { return earliest_deadline_; }

  size_t in_flight() const { return counts_.queued + counts_.running; }
  void count_lone_batch(bool is_counted);
  void add_stats(laneway_stats& stats) const;

 private:
  void expire(Clock::time_point now, Consequences& out);
  bool start_next(Clock::time_point now, Consequences& out);
  void withdraw(Job& job, std::exception_ptr error, Consequences& out);

  const size_t lanes_;
  std::list<std::shared_ptr<ModelQueue>> queues_;  // those with work
  std::list<RunningBatch> running_;                // the oldest is first
  int64_t turn_ = 0;                               // that of the latest batch to start
  bool has_urgent_models_ = false;
  Clock::time_point earliest_deadline_ = Clock::time_point::max();

  Tally tally_;
  laneway_stats counts_{};
};

}  // namespace lw
