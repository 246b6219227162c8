// Decides when and on which lane a request runs.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "scheduler/lane_pool.h"

namespace lw {

class Job;

// Safe from any thread. Every job keeps its scheduler alive and no worker owns anything, so the scheduler always ends
// idle and on a caller's thread.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  struct Limits {
    size_t lanes = 1;
    size_t workers = 1;  // threads that serve `submit`; each starts when it is first needed
    size_t queued = 1;   // jobs that may wait to start before `submit` blocks
  };

  struct Load {
    size_t waiting_for_lane = 0;  // callers and workers
    size_t queued = 0;            // with the jobs whose `submit` is still blocked
    size_t workers = 0;
  };

  Scheduler(std::shared_ptr<Device> device, const Limits& limits)
      : limits_(limits), lanes_(std::move(device), limits.lanes) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  // Runs on the caller's thread.
  void run(const Executable& executable, Request& request);

  // Waits while the queue is full. Jobs start in the order of their submission.
  std::unique_ptr<Job> submit(std::shared_ptr<const Executable> executable, Request request);

  Load load() const;

 private:
  friend class Job;

  void serve();
  void run_next(std::unique_lock<std::mutex>& lock);

  // These need `mutex_`.
  void start_worker();
  void remove_from_queue(const Job& job);

  const Limits limits_;
  LanePool lanes_;

  mutable std::mutex mutex_;  // guards what follows and each Job's state; taken before the pool's own
  std::condition_variable work_arrived_;
  std::deque<Job*> queue_;  // those past `limits_.queued` have their submitters blocked
  std::vector<std::thread> workers_;
  size_t busy_workers_ = 0;     // running a job
  size_t leasing_workers_ = 0;  // getting a lane for a job that is still queued
  bool stopping_ = false;
};

// A submitted request. Safe from any thread.
class Job {
 public:
  Job(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<const Executable> executable, Request request)
      : scheduler_(std::move(scheduler)), executable_(std::move(executable)), request_(std::move(request)) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Cancels the job or, if it has started, waits for it.
  ~Job();

  // Whether the job has ended, after waiting up to `time` for it.
  bool wait_for(std::chrono::duration<double> time) const;

  // Waits, and gives the request with its outputs filled in, or throws its error.
  const Request& get() const;

  // Withdraws a job that has not started, and says whether it did.
  bool cancel();

 private:
  friend class Scheduler;

  enum class State : uint8_t { New, Blocked, Queued, Running, Finished, Cancelled };

  // These need the scheduler's mutex.
  bool ended() const { return state_ == State::Finished || state_ == State::Cancelled; }
  void enter(State state);

  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<const Executable> executable_;
  Request request_;
  State state_ = State::New;
  std::exception_ptr error_;
  mutable std::condition_variable changed_;
};

}  // namespace lw
