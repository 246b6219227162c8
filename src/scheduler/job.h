#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "scheduler/batch_runner.h"

namespace lw {

using Clock = std::chrono::steady_clock;

class ModelQueue;
struct RunningBatch;

// A request on its way through the scheduler.
struct Job {
  // What its owner has been told. It only moves forward.
  enum class Signal : uint8_t { None, Queued, Lead, Ended };

  Work work;
  bool is_submitted = false;  // otherwise its caller waits in `run`, and can lead a batch
  Clock::time_point arrival;
  trace::Span in_queue;
  Clock::time_point deadline = Clock::time_point::max();
  Cancellation cancellation;

  struct Timing {
    Clock::duration queued{};
    Clock::duration ran{};
    size_t batch_size = 0;
  } timing;  // once its batch has ended

  ModelQueue* queue = nullptr;      // while it has not started; under the scheduler's lock
  bool is_interruptible = false;    // while it runs, and can be stopped; under that lock too
  Job* next = nullptr;              // in its chain
  RunningBatch* running = nullptr;  // the batch that it is told to lead

  // Once the owner has seen this, it may destroy the job.
  void tell(Signal signal);

  // Whether the signal is `least` or later by the end of `time`. It does not sleep for the first `spin`.
  bool await(Signal least, Clock::duration time, Clock::duration spin = {}) const;

  bool has_ended() const { return signal_ == Signal::Ended; }

  // False if there is one already.
  bool on_end(std::function<void()> callback);

 private:
  std::atomic<Signal> signal_ = Signal::None;
  mutable std::mutex mutex_;  // guards changes of the signal, and what follows
  mutable std::condition_variable told_;
  std::function<void()> on_end_;
};

}  // namespace lw
