// Gives the dispatcher its threads. One of a batch's own callers runs it, so a lone `run` never changes thread; workers
// run the batches that hold only submitted requests.
#pragma once

#include <thread>

#include "scheduler/dispatcher.h"
#include "scheduler/fork_watch.h"

namespace lw {

class Future;

// When a request gives up waiting to start or, if it goes through stages, to start the next.
struct Patience {
  std::optional<Clock::duration> timeout;
  std::function<bool()> should_cancel;  // asked now and then, on the caller's thread
};

// Safe from any thread. Every future keeps its scheduler alive and no worker owns it, so the scheduler always ends idle
// and on a caller's thread.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  struct Limits {
    size_t lanes = 1;
    size_t queued = 1;  // submitted requests that may wait for each model
  };

  Scheduler(const std::shared_ptr<Device>& device, const Limits& limits,
            std::function<Clock::time_point()> now = Clock::now);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  // The queue, and with it the model, lasts until its last request has ended.
  std::shared_ptr<ModelQueue> open_queue(std::shared_ptr<const LoadedModel> model, const QueueOptions& options) const;

  // Gives the request with its outputs filled in.
  Request run(const std::shared_ptr<ModelQueue>& queue, Request request, const Patience& patience = {});

  struct Errand {
    std::shared_ptr<ModelQueue> queue;  // null for none
    Request request;
    bool has_succeeded = false;
  };

  // Runs one caller's requests. Those of a queue come to it at once, and so share a batch where they can.
  void run_together(std::span<Errand> errands);

  // Waits while the queue is full.
  std::unique_ptr<Future> submit(const std::shared_ptr<ModelQueue>& queue, Request request,
                                 const Patience& patience = {});

  // Prepares for requests like this one, alone and in the batches that `callers` of them form; 0 is any number.
  void warm(const ModelQueue& queue, Request like, size_t callers) const;

  const std::shared_ptr<LanePool>& lanes() const { return lanes_; }
  // One that a request has put on its own stream, past the queue.
  void count_lone_batch(bool is_counted);

  void add_stats(laneway_stats& stats) const;

  // The requests that wait or run.
  size_t in_flight() const;

 private:
  friend class Future;
  friend class ForkWatch;

  void admit(const ModelQueue& queue, Job& job, Request request, const Patience& patience) const;

  // Calls `change` on the dispatcher under the lock, and then does what follows from it. This thread's `own` job is
  // awake already, so it is the first choice to lead a batch.
  template <typename Change>
  void update(const Change& change, Job* own = nullptr);

  // Whether the job has been told `signal` by the end of `time`. Its deadline is enforced on the way.
  bool await(Job& job, Job::Signal signal, Clock::duration time, Clock::duration spin = {});

  // False if the caller gave up, and the job has been cancelled.
  bool await_turn(Job& job, Job::Signal signal, const Patience& patience, Clock::duration spin = {});
  bool cancel(Job& job);
  bool interrupt(Job& job);

  void run_in_queue(const std::shared_ptr<ModelQueue>& queue, std::span<Errand* const> errands);
  void run_batch(RunningBatch& running, bool is_worker) noexcept;
  void serve();

  // These need `mutex_`.
  void add_workers() noexcept;
  void start_worker();
  void restart_after_fork();

  const Device::Traits traits_;
  const Limits limits_;
  const std::function<Clock::time_point()> now_;
  const std::shared_ptr<LanePool> lanes_;

  mutable std::mutex mutex_;  // guards what follows, and all queues; taken before a job's own
  Dispatcher dispatcher_;
  std::condition_variable work_arrived_;
  Chain<RunningBatch> for_workers_;
  std::vector<std::thread> workers_;
  size_t busy_workers_ = 0;
  bool stopping_ = false;

  int forks_ = 0;  // changes only while the process has one thread
  ForkWatch fork_watch_{*this};
};

// A submitted request. Safe from any thread.
class Future {
 public:
  explicit Future(std::shared_ptr<Scheduler> scheduler)
      : scheduler_(std::move(scheduler)), forks_(scheduler_->forks_) {}
  Future(const Future&) = delete;
  Future& operator=(const Future&) = delete;

  // Cancels the request or, if it has started, waits for it.
  ~Future();

  // Whether the request has ended, after waiting up to `time` for it.
  bool wait_for(std::chrono::duration<double> time);

  // Waits, and gives the request with its outputs filled in, or throws its error.
  const Request& get();

  // Waits too.
  const Job::Timing& timing();

  // Withdraws a request that has not started, or stops one between its stages, and says whether it did.
  bool cancel() { return !is_orphaned() && (scheduler_->cancel(job_) || scheduler_->interrupt(job_)); }

  // Throws InvalidArgument if there is a callback already.
  void on_end(std::function<void()> callback);

 private:
  friend class Scheduler;

  // Whether this is a forked child, and the request had not ended in its parent.
  bool is_orphaned() const { return forks_ != scheduler_->forks_ && !job_.has_ended(); }
  void await_end();

  const std::shared_ptr<Scheduler> scheduler_;
  const int forks_;
  Job job_;
  bool is_queued_ = false;
};

// Clamped to what a clock can add. NaN gives 0.
Clock::duration to_duration(std::chrono::duration<double> time);

}  // namespace lw
