#include "scheduler/scheduler.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

namespace lw {
namespace {

template <typename Action>
std::exception_ptr error_of(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Scheduler::run(const Executable& executable, Request& request) {
  const LaneLease lease(lanes_);
  executable.run(lease.lane(), request);
}

std::unique_ptr<Job> Scheduler::submit(std::shared_ptr<const Executable> executable, Request request) {
  auto job = std::make_unique<Job>(shared_from_this(), std::move(executable), std::move(request));
  std::unique_lock lock(mutex_);
  if (queue_.size() + busy_workers_ >= workers_.size() && workers_.size() < limits_.workers) start_worker();
  // A job joins even a full queue, so that blocked submitters keep their order.
  queue_.push_back(job.get());
  job->state_ = queue_.size() > limits_.queued ? Job::State::Blocked : Job::State::Queued;
  work_arrived_.notify_one();
  job->changed_.wait(lock, [&] { return job->state_ != Job::State::Blocked; });
  return job;
}

Scheduler::Load Scheduler::load() const {
  const std::lock_guard lock(mutex_);
  return {lanes_.waiting(), queue_.size(), workers_.size()};
}

void Scheduler::start_worker() {
  try {
    workers_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    if (workers_.empty())
      fail(ErrorKind::OutOfMemory, "cannot start a thread for submitted requests: {}", error.what());
  }
}

void Scheduler::remove_from_queue(const Job& job) {
  queue_.erase(std::ranges::find(queue_, &job));
  if (queue_.size() >= limits_.queued) queue_[limits_.queued - 1]->enter(Job::State::Queued);
}

void Scheduler::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return stopping_ || queue_.size() > leasing_workers_; });
    if (stopping_) return;
    run_next(lock);
  }
}

void Scheduler::run_next(std::unique_lock<std::mutex>& lock) {
  // The lane comes before the job, so that a job can be cancelled for as long as it only waits.
  std::optional<LaneLease> lease;
  ++leasing_workers_;
  lock.unlock();
  std::exception_ptr error = error_of([&] { lease.emplace(lanes_); });
  lock.lock();
  --leasing_workers_;
  if (queue_.empty()) return;

  Job& job = *queue_.front();
  remove_from_queue(job);
  job.state_ = Job::State::Running;
  ++busy_workers_;
  lock.unlock();
  if (lease) error = error_of([&] { job.executable_->run(lease->lane(), job.request_); });
  lease.reset();
  lock.lock();
  --busy_workers_;
  job.error_ = std::move(error);
  job.enter(Job::State::Finished);
}

Job::~Job() {
  cancel();
  std::unique_lock lock(scheduler_->mutex_);
  changed_.wait(lock, [&] { return state_ != State::Running; });
}

void Job::enter(State state) {
  state_ = state;
  changed_.notify_all();  // under the lock: once that is free, the owner may destroy the job
}

bool Job::wait_for(std::chrono::duration<double> time) const {
  constexpr std::chrono::duration<double> kLongestWait = std::chrono::years(100);  // more overflows the clock
  std::unique_lock lock(scheduler_->mutex_);
  if (time.count() > 0) {
    const auto limit = std::chrono::ceil<std::chrono::nanoseconds>(std::min(time, kLongestWait));
    changed_.wait_for(lock, limit, [&] { return ended(); });
  }
  return ended();
}

const Request& Job::get() const {
  std::unique_lock lock(scheduler_->mutex_);
  changed_.wait(lock, [&] { return ended(); });
  if (state_ == State::Cancelled) fail(ErrorKind::Cancelled, "the request was cancelled before it started");
  if (error_) std::rethrow_exception(error_);
  return request_;
}

bool Job::cancel() {
  const std::lock_guard lock(scheduler_->mutex_);
  if (state_ != State::Queued) return false;
  scheduler_->remove_from_queue(*this);
  enter(State::Cancelled);
  return true;
}

}  // namespace lw
