// The rules for forming and ordering batches, on one thread and with a clock that the test moves.
#include "scheduler/dispatcher.h"

#include <gtest/gtest.h>

#include "scheduler/fake_device.h"
#include "scheduler/ladder.h"

namespace lw::test {
namespace {

using namespace std::chrono_literals;
using Queue = std::shared_ptr<ModelQueue>;

class Dispatching : public testing::Test {
 protected:
  static Queue queue(const QueueOptions& options = {}, bool gathers = true) {
    return std::make_shared<ModelQueue>(std::make_shared<LoadedModel>(), options, gathers, 1024);
  }

  void use_lanes(size_t lanes) { dispatcher_.emplace(lanes); }

  Job& add(const Queue& queue, Demand demand = {Ids{0}, 1, 1024}, Clock::duration timeout = 1000h) {
    Job& job = jobs_.emplace_back();
    job.deadline = now_ + timeout;
    job.work.most_rows = queue->most_rows(demand, SIZE_MAX);
    job.work.demand = std::move(demand);
    apply([&](Consequences& out) { dispatcher_->add(queue, job, now_, out); });
    return job;
  }

  // Ends a batch, by its place among those in flight, and gives its size.
  size_t finish(size_t place = 0) {
    RunningBatch* const running = running_.at(place);
    const size_t size = running->jobs.size();
    std::erase(running_, running);
    apply([&](Consequences& out) { dispatcher_->finish(*running, now_, out); });
    return size;
  }

  Ids running_rows() const {
    Ids rows;
    for (const RunningBatch* running : running_) rows.push_back(running->rows);
    return rows;
  }

  void apply(const std::function<void(Consequences&)>& change) {
    Consequences out;
    now_ += 1us;
    change(out);
    while (RunningBatch* running = out.started.pop_front()) running_.push_back(running);
  }

  laneway_stats stats() const {
    laneway_stats figures{};
    dispatcher_->add_stats(figures);
    return figures;
  }

  std::optional<Dispatcher> dispatcher_{8};
  std::deque<Job> jobs_;
  std::vector<RunningBatch*> running_;
  Clock::time_point now_;
};

TEST(Ladder, RoundsToPowersOfTwoAndHalfAsMuchAgain) {
  const Ids rungs{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};
  for (int64_t rows = 1; rows <= 64; ++rows) {
    EXPECT_EQ(rung_at_or_above(rows), *std::ranges::lower_bound(rungs, rows));
    EXPECT_EQ(rung_at_or_below(rows), *(std::ranges::upper_bound(rungs, rows) - 1));
  }
}

TEST_F(Dispatching, ALoneRequestStartsAtOnce) {
  add(queue());
  EXPECT_EQ(running_rows(), Ids{1});
  EXPECT_EQ(stats().queue_seconds_max, 0);
}

TEST_F(Dispatching, CallersInAClosedLoopSettleIntoTwoEqualBatches) {
  const Queue model = queue();
  for (int i = 0; i < 16; ++i) add(model);
  for (int round = 0; round < 40; ++round) {
    for (size_t callers = finish(); callers > 0; --callers) add(model);
  }
  EXPECT_EQ(running_rows(), (Ids{8, 8}));

  // Both end at once. The first caller back finds the device idle, but the others gather again.
  for (size_t callers = finish() + finish(); callers > 0; --callers) add(model);
  EXPECT_EQ(running_rows(), (Ids{1, 8}));
  finish();
  add(model);
  EXPECT_EQ(running_rows(), (Ids{8, 8}));
}

TEST_F(Dispatching, ACallerWhoIsLeftAloneNeverWaitsForACrowdThatHasGone) {
  const Queue model = queue();
  for (int i = 0; i < 16; ++i) add(model);
  while (!running_.empty()) finish();
  EXPECT_EQ(stats().succeeded, 16);
  now_ += 1ms;
  add(model);
  add(model);
  EXPECT_EQ(running_rows(), (Ids{1, 1}));
}

TEST_F(Dispatching, OnlyEqualKeysMergeAndTheOldestGoesFirst) {
  use_lanes(1);
  const Queue model = queue();
  add(model);
  for (const int64_t key : {7, 5, 7, 5, 7}) add(model, {Ids{key}, key, 1024});
  add(model, {std::nullopt, 1, 1024});
  add(model, {std::nullopt, 1, 1024});
  for (const int64_t rows : {21, 10, 1, 1}) {
    finish();
    EXPECT_EQ(running_rows(), Ids{rows});
  }
}

TEST_F(Dispatching, RequestsThatCannotMergeUseAllTheLanes) {
  const Queue model = queue();
  for (int64_t length = 0; length < 10; ++length) add(model, {Ids{length}, 1, 1024});
  EXPECT_EQ(running_.size(), 8);
}

TEST_F(Dispatching, BatchesThatFillTheDeviceGoTwoAtATime) {
  const Queue model = queue();
  for (int i = 0; i < 5; ++i) add(model, {std::nullopt, 1, size_t{300} << 20U});
  EXPECT_EQ(running_.size(), 2);
  add(queue());
  EXPECT_EQ(running_.size(), 3);
}

TEST_F(Dispatching, BatchesAreLimitedByOptionAndByMemory) {
  const Demand demand{Ids{}, 2, 2 * kPageBytes};
  EXPECT_EQ(queue()->most_rows(demand, SIZE_MAX), 64);
  EXPECT_EQ(queue({.max_batch = 5})->most_rows(demand, SIZE_MAX), 5);
  EXPECT_EQ(queue({.deterministic = true})->most_rows(demand, SIZE_MAX), 1);
  EXPECT_EQ(queue()->most_rows(demand, 14 * kPageBytes), 6);
  EXPECT_EQ(queue()->most_rows(demand, 0), 1);
}

TEST_F(Dispatching, ADeviceThatGainsLittleFromBatchesMergesOnlyWhenItIsFull) {
  use_lanes(4);
  const Queue model = queue({}, false);
  for (int i = 0; i < 9; ++i) add(model);
  finish();
  EXPECT_EQ(running_rows(), (Ids{1, 1, 1, 5}));
}

TEST_F(Dispatching, PrioritiesShareTheTurnsAndNoneStarves) {
  use_lanes(1);
  const std::array models{queue({Priority::Low, 1}), queue({Priority::Normal, 1}), queue({Priority::High, 1})};
  for (const Queue& model : models) {
    for (int i = 0; i < 200; ++i) add(model);
  }
  Ids turns(3);
  for (int i = 0; i < 2 * (1 + 8 + 64); ++i, finish())
    ++turns[static_cast<size_t>(running_[0]->queue->options.priority)];
  EXPECT_EQ(turns, (Ids{2, 16, 128}));
}

TEST_F(Dispatching, ARequestOfHighPriorityPassesALongQueue) {
  use_lanes(1);
  const Queue large = queue({.max_batch = 1});
  for (int i = 0; i < 100; ++i) add(large);
  const Job& small = add(queue({Priority::High}));
  finish();
  EXPECT_EQ(running_[0]->jobs[0], &small);
  EXPECT_TRUE(running_[0]->is_urgent);
}

TEST_F(Dispatching, ALaneIsKeptForHighPriorityWhichOvertakesOnlySoLong) {
  const Queue small = queue({Priority::High});
  add(small);
  finish();
  const Queue large = queue();
  for (int64_t length = 0; length < 10; ++length) add(large, {Ids{length}, 1, 1024});
  add(small);
  ASSERT_EQ(running_.size(), 8);
  EXPECT_TRUE(running_.back()->is_urgent);
  now_ += 2s;
  finish(7);
  add(small);
  EXPECT_EQ(running_.back()->queue, small.get());
  EXPECT_FALSE(running_.back()->is_urgent);
}

TEST_F(Dispatching, ARequestExpiresOnlyWhileItWaits) {
  use_lanes(1);
  const Queue model = queue();
  const Job& running = add(model, {Ids{}, 1, 1}, 1ms);
  const Job& late = add(model, {Ids{}, 1, 1}, 1ms);
  const Job& patient = add(model, {Ids{}, 1, 1}, 3ms);
  now_ += 2ms;
  finish();
  EXPECT_FALSE(running.work.error);
  ASSERT_TRUE(late.work.error);
  EXPECT_EQ(kind_of_error([&] { std::rethrow_exception(late.work.error); }), ErrorKind::DeadlineExceeded);
  EXPECT_EQ(running_[0]->jobs, std::vector{const_cast<Job*>(&patient)});
  EXPECT_EQ(stats().expired, 1);
  EXPECT_NEAR(stats().queue_seconds_p99, 0.002, 0.0004);
}

}  // namespace
}  // namespace lw::test
