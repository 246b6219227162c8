// One model's waiting requests, and the rules by which they form batches.
#pragma once

#include <algorithm>
#include <list>
#include <utility>

#include "scheduler/chain.h"
#include "scheduler/job.h"

namespace lw {

enum class Priority : uint8_t { Low, Normal, High };

struct QueueOptions {
  Priority priority = Priority::Normal;
  int64_t max_batch = 64;
  bool deterministic = false;
  bool is_interruptible = false;  // its requests go through stages, and can be stopped between them
  int most_running = 0;           // how many of its batches may run at once; 0 for any number

  auto operator<=>(const QueueOptions&) const = default;
};

// How many rows have lately been waiting and running at once. It forgets over a few batches.
class Crowd {
 public:
  void see(int64_t rows) { peak_ = std::max(peak_, rows); }
  int64_t rows() const { return std::max(peak_, earlier_peak_); }

  void count_batch_end(int64_t rows_now) {
    constexpr int64_t kEndsInASpan = 4;
    if (++ends_ % kEndsInASpan == 0) earlier_peak_ = std::exchange(peak_, rows_now);
  }

 private:
  int64_t peak_ = 0;
  int64_t earlier_peak_ = 0;
  int64_t ends_ = 0;
};

// The requests that could share a batch, or all those that can share none.
struct Group {
  std::optional<std::vector<int64_t>> key;
  Chain<Job> waiting;
  int64_t waiting_rows = 0;
  size_t blocked = 0;  // jobs that will join it when there is room
  int running_batches = 0;
  int64_t running_rows = 0;

  Crowd crowd;

  bool is_empty() const { return waiting.empty() && blocked == 0 && running_batches == 0; }
};

// A batch, from when it is formed until it has ended.
struct RunningBatch {
  ModelQueue* queue = nullptr;
  Group* group = nullptr;
  std::vector<Job*> jobs;
  int64_t rows = 0;
  size_t bytes = 0;  // about what it needs of a lane
  bool is_urgent = false;
  Clock::time_point start;
  Job* leader = nullptr;         // null where a worker runs it
  RunningBatch* next = nullptr;  // in its chain
};

// But for the constant and atomic members, it is used under the scheduler's lock. Only `add` and `start_batch`
// allocate, and they change nothing if that fails.
class ModelQueue {
 public:
  ModelQueue(std::shared_ptr<const LoadedModel> model, const QueueOptions& options, bool gathers, size_t most_submitted)
      : model(std::move(model)), options(options), gathers_(gathers), most_submitted_(most_submitted) {}

  // The most rows for a batch of requests like this one, where arenas have `room` between them.
  int64_t most_rows(const Demand& demand, size_t room) const;

  // The most that a batch's requests may need between them, which decides where they differ in length.
  static size_t most_bytes(size_t room);

  // A submitted job is told when there is room for it.
  void add(Job& job);
  void remove(Job& job);

  // A job whose deadline has passed, or null. It lowers `earliest` to the deadlines that it passes over.
  Job* find_overdue(Clock::time_point now, Clock::time_point& earliest) const;

  // The group with the oldest request among those that should start a batch now; null if there is none.
  Group* ready_group();
  RunningBatch start_batch(Group& group);
  void finish(const RunningBatch& running, Clock::time_point now);

  // Forgets its jobs, without telling them.
  void abandon_work();

  bool is_idle() const { return groups_.empty(); }

  const std::shared_ptr<const LoadedModel> model;
  const QueueOptions options;

  int64_t turn = 0;  // the queue with the lowest goes next

  // Hints, which callers read without the lock.
  std::atomic<int> running_batches = 0;
  std::atomic<int64_t> latest_crowd = 0;
  std::atomic<Clock::duration> latest_batch_time = Clock::duration::max();

 private:
  bool is_ready(const Group& group) const;
  Group& group_of(const Job& job);
  void enter(Group& group, Job& job);
  void leave(Group& group, Job& job);
  void forget(const Group& group);

  const bool gathers_;
  const size_t most_submitted_;
  std::list<Group> groups_;
  Chain<Job> blocked_;    // their submitters wait for room
  size_t submitted_ = 0;  // in the groups
  size_t running_bytes_ = 0;

  // Two batches can end together, which empties their group for the moment that its callers take to come back.
  struct {
    std::optional<std::vector<int64_t>> key;
    Crowd crowd;
    Clock::time_point until;
  } latest_end_;
};

}  // namespace lw
