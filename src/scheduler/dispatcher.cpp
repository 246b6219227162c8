#include "scheduler/dispatcher.h"

#include <algorithm>

namespace lw {
namespace {

// While both have work, a model starts 8 batches for each that a model of the next lower priority starts.
int64_t stride_of(Priority priority) {
  if (priority == Priority::High) return 1;
  return priority == Priority::Normal ? 8 : 64;
}

// On a GPU, urgent work could keep an ordinary batch from ever finishing.
constexpr std::chrono::seconds kLongestOvertaken{1};

uint64_t weight_of(const Job& job) { return job.work.request.is_counted ? 1 : 0; }

bool is_high(const ModelQueue& queue) { return queue.options.priority == Priority::High; }

template <typename Describe>
std::exception_ptr make_error(ErrorKind kind, const Describe& describe) {
  try {
    return std::make_exception_ptr(Error(kind, describe()));
  } catch (const std::bad_alloc&) {
    return std::current_exception();
  }
}

}  // namespace

void Dispatcher::add(const std::shared_ptr<ModelQueue>& queue, Job& job, Clock::time_point now, Consequences& out) {
  enter(queue, job, now);
  advance(now, out);
}

void Dispatcher::enter(const std::shared_ptr<ModelQueue>& queue, Job& job, Clock::time_point now) {
  std::list<std::shared_ptr<ModelQueue>> woken(queue->is_idle() ? 1 : 0, queue);
  job.arrival = now;
  queue->add(job);
  if (!woken.empty()) queue->turn = std::max(queue->turn, turn_);  // time spent idle earns no credit
  queues_.splice(queues_.end(), woken);
  has_urgent_models_ = has_urgent_models_ || is_high(*queue);
  earliest_deadline_ = std::min(earliest_deadline_, job.deadline);
  counts_.queued += weight_of(job);
}

void Dispatcher::finish(RunningBatch& running, Clock::time_point now, Consequences& out) {
  running.queue->finish(running, now);
  for (Job* job : running.jobs) {
    job->is_interruptible = false;
    uint64_t* outcome = job->work.error ? &counts_.failed : &counts_.succeeded;
    if (job->cancellation.has_expired()) outcome = &counts_.expired;
    if (job->cancellation.is_requested()) {
      // Also one that got to its end first, since whoever cancelled it has been told so.
      job->work.error = make_error(ErrorKind::Cancelled, [] { return "the request was cancelled while it ran"; });
      outcome = &counts_.cancelled;
    }
    *outcome += weight_of(*job);
    counts_.running -= weight_of(*job);
    if (job->work.was_split) ++counts_.split;
    job->timing = {running.start - job->arrival, now - running.start, running.jobs.size()};
  }
  out.finished = std::move(running.jobs);
  running_.remove_if([&](const RunningBatch& other) { return &other == &running; });
  advance(now, out);
}

bool Dispatcher::cancel(Job& job, Clock::time_point now, Consequences& out) {
  expire(now, out);
  const bool is_waiting = job.queue != nullptr;
  if (is_waiting) {
    withdraw(job, make_error(ErrorKind::Cancelled, [] { return "the request was cancelled before it started"; }), out);
    counts_.cancelled += weight_of(job);
  }
  advance(now, out);
  return is_waiting;
}

void Dispatcher::withdraw(Job& job, std::exception_ptr error, Consequences& out) {
  job.work.error = std::move(error);
  counts_.queued -= weight_of(job);
  job.queue->remove(job);
  job.in_queue.end();
  out.withdrawn.push_back(job);
}

void Dispatcher::expire(Clock::time_point now, Consequences& out) {
  if (now < earliest_deadline_) return;
  earliest_deadline_ = Clock::time_point::max();
  for (const std::shared_ptr<ModelQueue>& queue : queues_) {
    while (Job* job = queue->find_overdue(now, earliest_deadline_)) {
      const auto describe = [&] {
        return text("the request for {} had not started by its deadline, after waiting {:.3f} s", queue->model->name,
                    std::chrono::duration<double>(now - job->arrival).count());
      };
      withdraw(*job, make_error(ErrorKind::DeadlineExceeded, describe), out);
      counts_.expired += weight_of(*job);
    }
  }
}

void Dispatcher::advance(Clock::time_point now, Consequences& out) {
  expire(now, out);
  while (running_.size() < lanes_ && start_next(now, out)) {
  }
  for (auto next = queues_.begin(); next != queues_.end();) {
    const auto queue = next++;
    if ((*queue)->is_idle()) out.idle.splice(out.idle.end(), queues_, queue);
  }
}

bool Dispatcher::start_next(Clock::time_point now, Consequences& out) {
  const auto is_ordinary = [](const RunningBatch& running) { return !is_high(*running.queue); };
  // One lane is kept for models of high priority, where there are lanes to spare.
  const bool is_last_lane = has_urgent_models_ && lanes_ > 2 &&
                            static_cast<size_t>(std::ranges::count_if(running_, is_ordinary)) + 1 == lanes_;
  const auto rank = [](const ModelQueue& queue) { return std::pair(queue.turn, stride_of(queue.options.priority)); };
  ModelQueue* next = nullptr;
  Group* group = nullptr;
  for (const std::shared_ptr<ModelQueue>& queue : queues_) {
    if ((is_last_lane && !is_high(*queue)) || (next != nullptr && rank(*next) <= rank(*queue))) continue;
    if (Group* ready = queue->ready_group()) {
      next = queue.get();
      group = ready;
    }
  }
  if (next == nullptr) return false;

  // A queue that has been held back for company, or for its own size, has earned no credit either.
  turn_ = std::max(turn_, next->turn);
  next->turn = turn_ + stride_of(next->options.priority);
  const auto overtaken = std::ranges::find_if(running_, is_ordinary);
  const bool is_urgent = is_high(*next) && (overtaken == running_.end() || now - overtaken->start < kLongestOvertaken);
  try {
    std::list<RunningBatch> formed(1);
    formed.front() = next->start_batch(*group);
    running_.splice(running_.end(), formed);
  } catch (const std::bad_alloc&) {
    counts_.failed += weight_of(*group->waiting.front());
    withdraw(*group->waiting.front(), std::current_exception(), out);
    return true;
  }
  RunningBatch& running = running_.back();
  running.is_urgent = is_urgent;
  running.start = now;
  out.started.push_back(running);

  tally_.count_batch(running.jobs.size());
  for (Job* job : running.jobs) {
    tally_.count_wait(now - job->arrival);
    job->is_interruptible = next->options.is_interruptible;
    counts_.queued -= weight_of(*job);
    counts_.running += weight_of(*job);
  }
  return true;
}

void Dispatcher::count_lone_batch(bool is_counted) {
  tally_.count_batch(1);
  tally_.count_wait({});
  counts_.succeeded += is_counted ? 1 : 0;
}

void Dispatcher::abandon_work() {
  for (const std::shared_ptr<ModelQueue>& queue : queues_) queue->abandon_work();
  // The list is left as it is: unloading a model is no work for a fork's handler.
  std::construct_at(&queues_);
  running_.clear();
  earliest_deadline_ = Clock::time_point::max();
  counts_.queued = counts_.running = 0;
}

void Dispatcher::add_stats(laneway_stats& stats) const {
  for (const auto count :
       {&laneway_stats::queued, &laneway_stats::running, &laneway_stats::succeeded, &laneway_stats::failed,
        &laneway_stats::cancelled, &laneway_stats::expired, &laneway_stats::split}) {
    stats.*count = counts_.*count;
  }
  tally_.add_to(stats);
}

}  // namespace lw
