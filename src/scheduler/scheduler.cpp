#include "scheduler/scheduler.h"

#include <algorithm>
#include <map>
#include <system_error>
#include <utility>

#include "base/os.h"
#include "base/spin.h"

namespace lw {
namespace {

using Signal = Job::Signal;

constexpr Clock::duration kForEver = Clock::duration::max();

// Sleeping and waking cost tens of microseconds, which matters only beside batches that are shorter than this.
constexpr std::chrono::microseconds kLongestBatchToSpinFor{250};

Clock::duration spin_for(const ModelQueue& queue) {
  // In a larger crowd, spinning callers would keep woken ones from a core.
  static const int64_t kMostSpinning = usable_cores() * 3 / 2;
  if (queue.latest_crowd > kMostSpinning) return {};
  const Clock::duration latest = queue.latest_batch_time;
  return latest < kLongestBatchToSpinFor ? 2 * kLongestBatchToSpinFor : Clock::duration::zero();
}

trace::Span queue_span(const LanePool& lanes, const ModelQueue& queue) {
  return {trace::Kind::Queue, [&] { return trace::Subject{lanes.device_name(), queue.model->name}; }};
}

Job* leader_of(const RunningBatch& running, Job* awake) {
  if (std::ranges::count(running.jobs, awake) > 0) return awake;
  const auto caller = std::ranges::find(running.jobs, false, &Job::is_submitted);
  return caller == running.jobs.end() ? nullptr : *caller;
}

}  // namespace

Clock::duration to_duration(std::chrono::duration<double> time) {
  constexpr std::chrono::duration<double> kLongest = std::chrono::years(100);
  if (!(time.count() > 0)) return {};
  return std::chrono::ceil<Clock::duration>(std::min(time, kLongest));
}

Scheduler::Scheduler(const std::shared_ptr<Device>& device, const Limits& limits,
                     std::function<Clock::time_point()> now)
    : traits_(device->traits()),
      limits_{traits_.is_serial ? 1 : limits.lanes, limits.queued},
      now_(std::move(now)),
      lanes_(std::make_shared<LanePool>(device, limits_.lanes)),
      dispatcher_(limits_.lanes) {
  device->budget()->add_reclaimer(lanes_);
}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

std::shared_ptr<ModelQueue> Scheduler::open_queue(std::shared_ptr<const LoadedModel> model,
                                                  const QueueOptions& options) const {
  return std::make_shared<ModelQueue>(std::move(model), options, traits_.prefers_batches, limits_.queued);
}

void Scheduler::admit(const ModelQueue& queue, Job& job, Request request, const Patience& patience) const {
  if (patience.timeout) job.deadline = now_() + *patience.timeout;
  Work& work = job.work;
  work.request = std::move(request);
  work.request.deterministic = queue.options.deterministic;
  if (queue.options.is_interruptible) {
    work.request.cancellation = &job.cancellation;
    job.cancellation.deadline = job.deadline;
    if (!job.is_submitted && patience.should_cancel) job.cancellation.should_cancel = &patience.should_cancel;
  }
  work.demand = queue.model->executable->admit(work.request);
  const size_t room = lanes_->room();
  work.most_rows = queue.most_rows(work.demand, room);
  work.most_bytes = ModelQueue::most_bytes(room);
  work.is_capped_by_budget = trace::is_on() && work.most_rows < queue.most_rows(work.demand, SIZE_MAX);
  if (work.demand.rows >= work.most_rows) work.demand.key.reset();
}

template <typename Change>
void Scheduler::update(const Change& change, Job* own) {
  Consequences consequences;
  Chain<RunningBatch> for_callers;
  {
    const auto lock = lock_eagerly(mutex_);
    const Clock::time_point deadline = dispatcher_.earliest_deadline();
    change(now_(), consequences);
    if (dispatcher_.earliest_deadline() < deadline) work_arrived_.notify_all();
    while (RunningBatch* running = consequences.started.pop_front()) {
      running->leader = leader_of(*running, own);
      if (running->leader != nullptr) {
        running->leader->running = running;
        for_callers.push_back(*running);
      } else {
        for_workers_.push_back(*running);
        work_arrived_.notify_one();
      }
    }
    if (!workers_.empty()) add_workers();
  }
  while (const RunningBatch* running = for_callers.pop_front()) running->leader->tell(Signal::Lead);
  // Whoever sees a request end finds the memory of an unloaded model, and of the request's inputs, given back.
  consequences.idle.clear();
  const auto end = [](Job* job) {
    if (job->is_submitted) job->work.request.inputs.clear();
    job->tell(Signal::Ended);
  };
  while (Job* job = consequences.withdrawn.pop_front()) end(job);
  std::ranges::for_each(consequences.finished, end);
}

Request Scheduler::run(const std::shared_ptr<ModelQueue>& queue, Request request, const Patience& patience) {
  Job job;
  admit(*queue, job, std::move(request), patience);
  // Otherwise whoever leads the batch would copy for all its callers, one after another.
  if (job.work.demand.key && queue->running_batches > 0) queue->model->executable->stage(job.work.request);
  job.in_queue = queue_span(*lanes_, *queue);
  update([&](Clock::time_point now, Consequences& out) { dispatcher_.add(queue, job, now, out); }, &job);

  await_turn(job, Signal::Lead, patience, spin_for(*queue));
  if (job.running != nullptr) run_batch(*job.running, false);
  if (job.work.error) std::rethrow_exception(job.work.error);
  return std::move(job.work.request);
}

void Scheduler::run_together(std::span<Errand> errands) {
  std::map<std::shared_ptr<ModelQueue>, std::vector<Errand*>> by_queue;
  for (Errand& errand : errands) {
    if (errand.queue) by_queue[errand.queue].push_back(&errand);
  }
  for (const auto& [queue, own] : by_queue) run_in_queue(queue, own);
}

// The caller can lead the first one's batch. Workers lead any others.
void Scheduler::run_in_queue(const std::shared_ptr<ModelQueue>& queue, std::span<Errand* const> errands) {
  std::vector<Job> jobs(errands.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].is_submitted = i > 0;
    admit(*queue, jobs[i], std::move(errands[i]->request), {});
    jobs[i].in_queue = queue_span(*lanes_, *queue);
  }
  size_t queued = 0;
  const auto add_all = [&](Clock::time_point now, Consequences& out) {
    try {
      if (jobs.size() > 1 && workers_.empty()) start_worker();
      for (; queued < jobs.size(); ++queued) dispatcher_.enter(queue, jobs[queued], now);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the rest have failed
    }
    dispatcher_.advance(now, out);
  };
  update(add_all, jobs.data());
  for (size_t i = 0; i < queued; ++i) {
    jobs[i].await(i == 0 ? Signal::Lead : Signal::Ended, kForEver);
    if (jobs[i].running != nullptr) run_batch(*jobs[i].running, false);
    errands[i]->request = std::move(jobs[i].work.request);
    errands[i]->has_succeeded = !jobs[i].work.error;
  }
}

std::unique_ptr<Future> Scheduler::submit(const std::shared_ptr<ModelQueue>& queue, Request request,
                                          const Patience& patience) {
  auto future = std::make_unique<Future>(shared_from_this());
  Job& job = future->job_;
  job.is_submitted = true;
  admit(*queue, job, std::move(request), patience);
  job.in_queue = queue_span(*lanes_, *queue);
  update([&](Clock::time_point now, Consequences& out) {
    if (workers_.empty()) start_worker();
    dispatcher_.add(queue, job, now, out);
    future->is_queued_ = true;
  });
  if (!await_turn(job, Signal::Queued, patience)) std::rethrow_exception(job.work.error);
  return future;
}

bool Scheduler::await_turn(Job& job, Signal signal, const Patience& patience, Clock::duration spin) {
  bool may_cancel = bool{patience.should_cancel};
  while (!await(job, signal, may_cancel ? Cancellation::kBetweenAsking : kForEver, std::exchange(spin, {}))) {
    if (!patience.should_cancel()) continue;
    if (cancel(job)) return false;
    may_cancel = false;
  }
  return true;
}

bool Scheduler::await(Job& job, Signal signal, Clock::duration time, Clock::duration spin) {
  if (job.deadline != Clock::time_point::max()) {
    const Clock::duration left = std::max(job.deadline - now_(), Clock::duration::zero());
    if (left <= time) {
      if (job.await(signal, left, std::exchange(spin, {}))) return true;
      update([&](Clock::time_point now, Consequences& out) { dispatcher_.advance(now, out); });
      if (time != kForEver) time -= left;
    }
  }
  return job.await(signal, time, spin);
}

bool Scheduler::cancel(Job& job) {
  bool is_cancelled = false;
  update([&](Clock::time_point now, Consequences& out) { is_cancelled = dispatcher_.cancel(job, now, out); });
  return is_cancelled;
}

bool Scheduler::interrupt(Job& job) {
  const std::lock_guard lock(mutex_);
  if (job.is_interruptible) job.cancellation.request();
  return job.is_interruptible;
}

void Scheduler::run_batch(RunningBatch& running, bool is_worker) noexcept {
  for (Job* job : running.jobs) job->in_queue.end();
  try {
    std::vector<Work*> batch;
    batch.reserve(running.jobs.size());
    for (Job* job : running.jobs) batch.push_back(&job->work);
    BatchRunner{*lanes_, *running.queue->model, traits_.pads_batches, running.is_urgent}.run(batch);
  } catch (const std::bad_alloc&) {
    for (Job* job : running.jobs) job->work.error = std::current_exception();
  }
  update([&](Clock::time_point now, Consequences& out) {
    if (is_worker) --busy_workers_;
    dispatcher_.finish(running, now, out);
  });
}

// While there are deadlines, one more watches them: nobody may be waiting on a submitted request.
void Scheduler::add_workers() noexcept {
  const size_t watchers = dispatcher_.earliest_deadline() == Clock::time_point::max() ? 0 : 1;
  try {
    while (!stopping_ && workers_.size() < for_workers_.size() + busy_workers_ + watchers) start_worker();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the workers that there are will get to it
  }
}

void Scheduler::start_worker() {
  try {
    workers_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    fail(ErrorKind::OutOfMemory, "cannot start a thread for submitted requests: {}", error.what());
  }
}

// What the parent's threads wait on or work with is replaced without being destroyed, which could wait for them.
void Scheduler::restart_after_fork() {
  ++forks_;
  dispatcher_.abandon_work();
  lanes_->abandon_lanes();
  std::construct_at(&work_arrived_);
  std::construct_at(&for_workers_);
  std::construct_at(&workers_);
  busy_workers_ = 0;
}

void Scheduler::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    if (for_workers_.empty()) {
      const Clock::time_point deadline = dispatcher_.earliest_deadline();
      if (deadline == Clock::time_point::max()) {
        work_arrived_.wait(lock);
      } else if (work_arrived_.wait_for(lock, deadline - now_()) == std::cv_status::timeout) {
        lock.unlock();
        update([&](Clock::time_point now, Consequences& out) { dispatcher_.advance(now, out); });
      }
      continue;
    }
    RunningBatch& running = *for_workers_.pop_front();
    ++busy_workers_;
    lock.unlock();
    run_batch(running, true);
  }
}

void Scheduler::warm(const ModelQueue& queue, Request like, size_t callers) const {
  const Executable& executable = *queue.model->executable;
  like.deterministic = queue.options.deterministic;
  if (!traits_.pads_batches) return executable.warm(like, static_cast<int64_t>(callers));

  const Demand demand = executable.admit(like);
  if (in_whole_pages(demand.lane_bytes) > lanes_->room()) {
    const std::vector<Request> parts = halves_of(executable, like);
    for (const Request& part : parts) warm(queue, part, 1);
    if (!parts.empty()) return;
  }
  {
    const WeightHold hold = executable.hold_weights({std::array{&like}}, demand.lane_bytes);
    const LaneLease grown(*lanes_, demand.lane_bytes, false, [&] { return describe_run(queue.model->name, like); });
  }
  executable.warm(like, demand.rows);
  const int64_t most_rows = queue.most_rows(demand, lanes_->room());
  int64_t warmed = demand.rows;
  for (int64_t count = 2; count * demand.rows <= most_rows && (callers == 0 || std::cmp_less_equal(count, callers));
       ++count) {
    const int64_t rows = padded_rows(count * demand.rows, most_rows);
    if (std::exchange(warmed, rows) != rows) executable.warm(like, rows);
  }
}

void Scheduler::count_lone_batch(bool is_counted) {
  const auto lock = lock_eagerly(mutex_);
  dispatcher_.count_lone_batch(is_counted);
}

void Scheduler::add_stats(laneway_stats& stats) const {
  stats.lanes = lanes_->lanes();
  const std::lock_guard lock(mutex_);
  dispatcher_.add_stats(stats);
}

size_t Scheduler::in_flight() const {
  const auto lock = lock_eagerly(mutex_);
  return dispatcher_.in_flight();
}

Future::~Future() {
  if (!is_queued_ || is_orphaned() || job_.await(Signal::Ended, {})) return;
  cancel();
  job_.await(Signal::Ended, kForEver);
}

bool Future::wait_for(std::chrono::duration<double> time) {
  return is_orphaned() || scheduler_->await(job_, Signal::Ended, to_duration(time));
}

void Future::await_end() {
  if (is_orphaned())
    fail(ErrorKind::Unsupported, "the request was submitted before a fork, and ends only in the parent");
  scheduler_->await(job_, Signal::Ended, kForEver);
}

const Request& Future::get() {
  await_end();
  if (job_.work.error) std::rethrow_exception(job_.work.error);
  return job_.work.request;
}

const Job::Timing& Future::timing() {
  await_end();
  return job_.timing;
}

void Future::on_end(std::function<void()> callback) {
  if (!job_.on_end(std::move(callback))) fail(ErrorKind::InvalidArgument, "the future has a callback already");
}

}  // namespace lw
