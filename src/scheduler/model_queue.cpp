#include "scheduler/model_queue.h"

#include <algorithm>

#include "scheduler/ladder.h"

namespace lw {
namespace {

// Work on this much memory fills a GPU. More of it at once only adds to latency and to the arenas.
constexpr size_t kFullBatchBytes = size_t{256} << 20U;

// One copies in while two compute.
constexpr int kMostFlightsOfAGroup = 3;

constexpr std::chrono::microseconds kTimeToComeBack{500};

}  // namespace

size_t ModelQueue::most_bytes(size_t room) { return std::min(kFullBatchBytes, room / 2); }

int64_t ModelQueue::most_rows(const Demand& demand, size_t room) const {
  if (!demand.key || options.deterministic) return 1;
  const size_t row_bytes = std::max<size_t>(demand.lane_bytes / demand.rows, 1);
  const auto fitting = static_cast<int64_t>(most_bytes(room) / row_bytes);
  return std::min(options.max_batch, rung_at_or_below(std::max<int64_t>(fitting, 1)));
}

void ModelQueue::add(Job& job) {
  Group& group = group_of(job);
  if (job.is_submitted && submitted_ == most_submitted_) {
    blocked_.push_back(job);
    ++group.blocked;
  } else {
    enter(group, job);
  }
  job.queue = this;
}

// A job that has been added has its group already.
Group& ModelQueue::group_of(const Job& job) {
  const auto found = std::ranges::find(groups_, job.work.demand.key, &Group::key);
  if (found != groups_.end()) return *found;
  std::list<Group> made(1);  // apart, since copying the key can fail
  Group& group = made.front();
  group.key = job.work.demand.key;
  groups_.splice(groups_.end(), made);
  if (job.arrival < latest_landing_.until && group.key == latest_landing_.key) group.crowd = latest_landing_.crowd;
  return group;
}

void ModelQueue::enter(Group& group, Job& job) {
  group.waiting.push_back(job);
  group.waiting_rows += job.work.demand.rows;
  group.crowd.see(group.waiting_rows + group.flying_rows);
  if (!job.is_submitted) return;
  ++submitted_;
  job.tell(Job::Signal::Queued);
}

void ModelQueue::leave(Group& group, Job& job) {
  group.waiting.erase(job);
  group.waiting_rows -= job.work.demand.rows;
  job.queue = nullptr;
  if (!job.is_submitted) return;
  --submitted_;
  if (Job* next = blocked_.pop_front()) {
    Group& joined = group_of(*next);
    --joined.blocked;
    enter(joined, *next);
  }
}

void ModelQueue::remove(Job& job) {
  Group& group = group_of(job);
  if (blocked_.erase(job)) {
    --group.blocked;
    job.queue = nullptr;
  } else {
    leave(group, job);
  }
  if (group.is_empty()) forget(group);
}

void ModelQueue::forget(const Group& group) {
  groups_.remove_if([&](const Group& other) { return &other == &group; });
}

Job* ModelQueue::find_overdue(Clock::time_point now, Clock::time_point& earliest) const {
  const auto search = [&](const Chain<Job>& chain) {
    Job* job = chain.front();
    for (; job != nullptr && job->deadline > now; job = job->next) earliest = std::min(earliest, job->deadline);
    return job;
  };
  Job* overdue = search(blocked_);
  for (auto group = groups_.begin(); overdue == nullptr && group != groups_.end(); ++group)
    overdue = search(group->waiting);
  return overdue;
}

// No timer is needed: a request waits for company only while a batch of its kind is running, whose end lets it go.
// The callers of a batch come back one by one, so a second batch waits for half of the crowd. Starting with the first
// few would leave the crowd in three or more small batches.
bool ModelQueue::is_ready(const Group& group) const {
  if (group.waiting.empty()) return false;
  if (!gathers_ || !group.key || group.flights == 0) return true;
  const int64_t half = rung_at_or_below(std::max<int64_t>(group.crowd.rows() / 2, 1));
  return group.flights < kMostFlightsOfAGroup &&
         group.waiting_rows >= std::min(half, group.waiting.front()->work.most_rows);
}

Group* ModelQueue::ready_group() {
  if (options.most_flights > 0 && flights >= options.most_flights) return nullptr;
  if (gathers_ && flights >= 2 && flying_bytes_ >= 2 * kFullBatchBytes) return nullptr;
  Group* oldest = nullptr;
  for (Group& group : groups_) {
    if (is_ready(group) && (oldest == nullptr || group.waiting.front()->arrival < oldest->waiting.front()->arrival))
      oldest = &group;
  }
  return oldest;
}

void ModelQueue::abandon_work() {
  groups_.clear();
  std::construct_at(&blocked_);
  submitted_ = flying_bytes_ = 0;
  flights = 0;
}

Flight ModelQueue::take_off(Group& group) {
  int64_t most = group.key ? group.waiting.front()->work.most_rows : 0;
  // While the device has other work, it is better to leave a few requests for the next batch than to pad this one.
  if (gathers_ && group.flights > 0 && group.waiting_rows < most) most = rung_at_or_below(group.waiting_rows);

  Flight flight{this, &group};
  flight.jobs.reserve(std::clamp<size_t>(most, 1, group.waiting.size() + group.blocked));
  ++group.flights;
  const auto has_room_for = [&](const Work& work) {
    return flight.rows + work.demand.rows <= most && flight.bytes + work.demand.lane_bytes <= work.most_bytes;
  };
  do {
    Job& job = *group.waiting.front();
    flight.jobs.push_back(&job);
    flight.rows += job.work.demand.rows;
    flight.bytes += job.work.demand.lane_bytes;
    group.flying_rows += job.work.demand.rows;
    leave(group, job);
  } while (!group.waiting.empty() && has_room_for(group.waiting.front()->work));
  ++flights;
  flying_bytes_ += flight.bytes;
  return flight;
}

void ModelQueue::land(const Flight& flight, Clock::time_point now) {
  Group& group = *flight.group;
  group.crowd.count_landing(group.waiting_rows + group.flying_rows);
  --group.flights;
  group.flying_rows -= flight.rows;
  --flights;
  flying_bytes_ -= flight.bytes;
  latest_flight_time = now - flight.start;
  latest_crowd = group.crowd.rows();
  if (!group.is_empty()) return;
  latest_landing_.key = std::move(group.key);
  latest_landing_.crowd = group.crowd;
  latest_landing_.until = now + kTimeToComeBack;
  forget(group);
}

}  // namespace lw
