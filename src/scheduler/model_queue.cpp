#include "scheduler/model_queue.h"

#include <algorithm>

#include "scheduler/ladder.h"

namespace lw {
namespace {

// Work on this much memory fills a GPU. More of it at once only adds to latency and to the arenas.
constexpr size_t kFullBatchBytes = size_t{256} << 20U;

// One copies in while two compute.
constexpr int kMostRunningOfAGroup = 3;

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
  if (job.arrival < latest_end_.until && group.key == latest_end_.key) group.crowd = latest_end_.crowd;
  return group;
}

void ModelQueue::enter(Group& group, Job& job) {
  group.waiting.push_back(job);
  group.waiting_rows += job.work.demand.rows;
  group.crowd.see(group.waiting_rows + group.running_rows);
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
  if (!gathers_ || !group.key || group.running_batches == 0) return true;
  const int64_t half = rung_at_or_below(std::max<int64_t>(group.crowd.rows() / 2, 1));
  return group.running_batches < kMostRunningOfAGroup &&
         group.waiting_rows >= std::min(half, group.waiting.front()->work.most_rows);
}

Group* ModelQueue::ready_group() {
  if (options.most_running > 0 && running_batches >= options.most_running) return nullptr;
  if (gathers_ && running_batches >= 2 && running_bytes_ >= 2 * kFullBatchBytes) return nullptr;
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
  submitted_ = running_bytes_ = 0;
  running_batches = 0;
}

RunningBatch ModelQueue::start_batch(Group& group) {
  int64_t most = group.key ? group.waiting.front()->work.most_rows : 0;
  // While the device has other work, it is better to leave a few requests for the next batch than to pad this one.
  if (gathers_ && group.running_batches > 0 && group.waiting_rows < most) most = rung_at_or_below(group.waiting_rows);

  RunningBatch running{this, &group};
  running.jobs.reserve(std::clamp<size_t>(most, 1, group.waiting.size() + group.blocked));
  ++group.running_batches;
  const auto has_room_for = [&](const Work& work) {
    return running.rows + work.demand.rows <= most && running.bytes + work.demand.lane_bytes <= work.most_bytes;
  };
  do {
    Job& job = *group.waiting.front();
    running.jobs.push_back(&job);
    running.rows += job.work.demand.rows;
    running.bytes += job.work.demand.lane_bytes;
    group.running_rows += job.work.demand.rows;
    leave(group, job);
  } while (!group.waiting.empty() && has_room_for(group.waiting.front()->work));
  ++running_batches;
  running_bytes_ += running.bytes;
  return running;
}

void ModelQueue::finish(const RunningBatch& running, Clock::time_point now) {
  Group& group = *running.group;
  group.crowd.count_batch_end(group.waiting_rows + group.running_rows);
  --group.running_batches;
  group.running_rows -= running.rows;
  --running_batches;
  running_bytes_ -= running.bytes;
  latest_batch_time = now - running.start;
  latest_crowd = group.crowd.rows();
  if (!group.is_empty()) return;
  latest_end_.key = std::move(group.key);
  latest_end_.crowd = group.crowd;
  latest_end_.until = now + kTimeToComeBack;
  forget(group);
}

}  // namespace lw
