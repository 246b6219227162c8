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

bool is_counted(const ModelQueue& queue) { return !queue.options.is_segment; }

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
  std::list<std::shared_ptr<ModelQueue>> woken(queue->is_idle() ? 1 : 0, queue);
  job.arrival = now;
  queue->add(job);
  if (!woken.empty()) queue->turn = std::max(queue->turn, turn_);  // time spent idle earns no credit
  queues_.splice(queues_.end(), woken);
  has_urgent_models_ = has_urgent_models_ || is_high(*queue);
  earliest_deadline_ = std::min(earliest_deadline_, job.deadline);
  if (is_counted(*queue)) ++counts_.queued;
  advance(now, out);
}

void Dispatcher::land(Flight& flight, Clock::time_point now, Consequences& out) {
  flight.queue->land(flight, now);
  for (Job* job : flight.jobs) {
    if (is_counted(*flight.queue)) ++(job->work.error ? counts_.failed : counts_.succeeded);
    if (job->work.was_split) ++counts_.split;
    job->timing = {flight.start - job->arrival, now - flight.start, flight.jobs.size()};
  }
  if (is_counted(*flight.queue)) counts_.running -= flight.jobs.size();
  out.landed = std::move(flight.jobs);
  flights_.remove_if([&](const Flight& other) { return &other == &flight; });
  advance(now, out);
}

bool Dispatcher::cancel(Job& job, Clock::time_point now, Consequences& out) {
  expire(now, out);
  const bool is_waiting = job.queue != nullptr;
  if (is_waiting) {
    withdraw(job, make_error(ErrorKind::Cancelled, [] { return "the request was cancelled before it started"; }), out);
    ++counts_.cancelled;
  }
  advance(now, out);
  return is_waiting;
}

void Dispatcher::withdraw(Job& job, std::exception_ptr error, Consequences& out) {
  job.work.error = std::move(error);
  if (is_counted(*job.queue)) --counts_.queued;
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
      ++counts_.expired;
    }
  }
}

void Dispatcher::advance(Clock::time_point now, Consequences& out) {
  expire(now, out);
  while (flights_.size() < lanes_ && start_next(now, out)) {
  }
  for (auto next = queues_.begin(); next != queues_.end();) {
    const auto queue = next++;
    if ((*queue)->is_idle()) out.idle.splice(out.idle.end(), queues_, queue);
  }
}

bool Dispatcher::start_next(Clock::time_point now, Consequences& out) {
  const auto is_ordinary = [](const Flight& flight) { return !is_high(*flight.queue); };
  // One lane is kept for models of high priority, where there are lanes to spare.
  const bool is_last_lane = has_urgent_models_ && lanes_ > 2 &&
                            static_cast<size_t>(std::ranges::count_if(flights_, is_ordinary)) + 1 == lanes_;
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
  const auto overtaken = std::ranges::find_if(flights_, is_ordinary);
  const bool is_urgent = is_high(*next) && (overtaken == flights_.end() || now - overtaken->start < kLongestOvertaken);
  try {
    std::list<Flight> formed(1);
    formed.front() = next->take_off(*group);
    flights_.splice(flights_.end(), formed);
  } catch (const std::bad_alloc&) {
    if (is_counted(*next)) ++counts_.failed;
    withdraw(*group->waiting.front(), std::current_exception(), out);
    return true;
  }
  Flight& flight = flights_.back();
  flight.is_urgent = is_urgent;
  flight.start = now;
  out.started.push_back(flight);

  tally_.count_batch(flight.jobs.size());
  for (const Job* job : flight.jobs) tally_.count_wait(now - job->arrival);
  if (!is_counted(*next)) return true;
  counts_.queued -= flight.jobs.size();
  counts_.running += flight.jobs.size();
  return true;
}

void Dispatcher::abandon_work() {
  for (const std::shared_ptr<ModelQueue>& queue : queues_) queue->abandon_work();
  // The list is left as it is: unloading a model is no work for a fork's handler.
  std::construct_at(&queues_);
  flights_.clear();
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
