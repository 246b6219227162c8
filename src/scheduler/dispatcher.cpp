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

}  // namespace

void Dispatcher::add(const std::shared_ptr<ModelQueue>& queue, Job& job, Clock::time_point now, Consequences& out) {
  if (queue->is_idle()) {
    queues_.push_back(queue);
    queue->turn = std::max(queue->turn, turn_);  // time spent idle earns no credit
  }
  has_urgent_models_ = has_urgent_models_ || is_high(*queue);
  earliest_deadline_ = std::min(earliest_deadline_, job.deadline);
  job.arrival = now;
  queue->add(job);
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
  out.ended.insert(out.ended.end(), flight.jobs.begin(), flight.jobs.end());
  flights_.remove_if([&](const Flight& other) { return &other == &flight; });
  advance(now, out);
}

bool Dispatcher::cancel(Job& job, Clock::time_point now, Consequences& out) {
  expire(now, out);
  const bool is_waiting = job.queue != nullptr;
  if (is_waiting) {
    withdraw(job, Error(ErrorKind::Cancelled, "the request was cancelled before it started"), out);
    ++counts_.cancelled;
  }
  advance(now, out);
  return is_waiting;
}

void Dispatcher::withdraw(Job& job, const Error& error, Consequences& out) {
  job.work.error = std::make_exception_ptr(error);
  if (is_counted(*job.queue)) --counts_.queued;
  job.queue->remove(job);
  job.in_queue.end();
  out.ended.push_back(&job);
}

void Dispatcher::expire(Clock::time_point now, Consequences& out) {
  if (now < earliest_deadline_) return;
  earliest_deadline_ = Clock::time_point::max();
  for (const std::shared_ptr<ModelQueue>& queue : queues_) {
    for (Job* job : queue->jobs()) {
      if (job->deadline > now) {
        earliest_deadline_ = std::min(earliest_deadline_, job->deadline);
        continue;
      }
      const std::string message = text("the request for {} had not started by its deadline, after waiting {:.3f} s",
                                       queue->model->name, std::chrono::duration<double>(now - job->arrival).count());
      withdraw(*job, Error(ErrorKind::DeadlineExceeded, message), out);
      ++counts_.expired;
    }
  }
}

void Dispatcher::advance(Clock::time_point now, Consequences& out) {
  expire(now, out);
  while (flights_.size() < lanes_ && start_next(now, out)) {
  }
  for (std::shared_ptr<ModelQueue>& queue : queues_) {
    if (queue->is_idle()) out.idle.push_back(std::move(queue));
  }
  std::erase(queues_, nullptr);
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
  Flight& flight = flights_.emplace_back(next->take_off(*group));
  flight.is_urgent = is_urgent;
  flight.start = now;
  out.started.push_back(&flight);

  tally_.count_batch(flight.jobs.size());
  for (const Job* job : flight.jobs) tally_.count_wait(now - job->arrival);
  if (!is_counted(*next)) return true;
  counts_.queued -= flight.jobs.size();
  counts_.running += flight.jobs.size();
  return true;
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
