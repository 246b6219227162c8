#include "scheduler/scheduler.h"

#include <gtest/gtest.h>

#include "scheduler/fake_device.h"

namespace lw::test {
namespace {

using namespace std::chrono_literals;
using Batches = std::vector<Ids>;

class Scheduling : public testing::Test {
 protected:
  void start(const Scheduler::Limits& limits, const QueueOptions& options = {}) {
    scheduler_ = std::make_shared<Scheduler>(device_, limits, [this] { return Clock::now() + skipped_.load(); });
    const Signature signature{{{"x", DType::Int64}}, {{"y", DType::Int64}}};
    queue_ = scheduler_->open_queue(std::make_shared<LoadedModel>(LoadedModel{"fake", signature, model_}), options);
  }

  std::unique_ptr<Future> submit(const Ids& ids, const Patience& patience = {}) {
    return scheduler_->submit(queue_, request_for(ids), patience);
  }

  Ids run(const Ids& ids, const Patience& patience = {}) {
    return answer_of(scheduler_->run(queue_, request_for(ids), patience));
  }

  // Request 0 has the lane until it is released.
  std::unique_ptr<Future> occupy() {
    model_->hold(0);
    std::unique_ptr<Future> future = submit({0});
    await([&] { return !model_->started().empty(); });
    return future;
  }

  laneway_stats stats() const {
    laneway_stats figures{};
    scheduler_->add_stats(figures);
    return figures;
  }

  // Starts a thread, and returns once its request is in the queue.
  std::jthread queued(const std::function<void()>& action) const {
    const uint64_t before = stats().queued;
    std::jthread thread(action);
    await([&] { return stats().queued > before; });
    return thread;
  }

  std::atomic<Clock::duration> skipped_{};
  std::shared_ptr<FakeDevice> device_ = std::make_shared<FakeDevice>(32);
  std::shared_ptr<FakeExecutable> model_ = std::make_shared<FakeExecutable>();
  std::shared_ptr<Scheduler> scheduler_;
  std::shared_ptr<ModelQueue> queue_;
};

TEST_F(Scheduling, ALoneRunStaysOnItsCallersThread) {
  start({2, 4});
  EXPECT_EQ(run({3}), Ids{30});
  EXPECT_EQ(model_->last_thread(), std::this_thread::get_id());
}

TEST_F(Scheduling, RunsAndSubmitsShareABatchThatACallerLeads) {
  start({1, 8});
  const auto first = occupy();
  const auto submitted = submit({1, 2});
  const std::jthread leader = queued([&] { EXPECT_EQ(run({3}), Ids{30}); });
  const std::jthread follower = queued([&] { EXPECT_EQ(run({4, 5}), (Ids{40, 50})); });
  model_->release(0);
  EXPECT_EQ(answer_of(submitted->get()), (Ids{10, 20}));
  EXPECT_EQ(model_->started(), (Batches{{0}, {1, 2, 3, 4, 5}}));
  EXPECT_EQ(model_->sizes(), (Ids{1, 6}));
  EXPECT_EQ(model_->last_thread(), leader.get_id());
  EXPECT_EQ(stats().mean_batch_size, 2);
}

TEST_F(Scheduling, ABadRequestFailsAlone) {
  start({1, 8});
  const auto first = occupy();
  std::vector<std::unique_ptr<Future>> futures;
  futures.reserve(4);
  for (const int64_t id : {1, 2, -3, 4}) futures.push_back(submit({id}));
  model_->release(0);
  EXPECT_EQ(kind_of_error([&] { futures[2]->get(); }), ErrorKind::InvalidInput);
  for (const int64_t id : {1, 2, 4}) EXPECT_EQ(answer_of(futures[id - 1]->get()), Ids{10 * id});
  EXPECT_EQ(model_->started(), (Batches{{0}, {1, 2, -3, 4}, {1, 2}, {-3, 4}, {-3}, {4}}));
  EXPECT_EQ(stats().failed, 1);
}

TEST_F(Scheduling, ARequestTooLargeForTheBudgetIsSplitUnlessItIsDeterministic) {
  device_ = std::make_shared<FakeDevice>(2);
  start({2, 4});
  EXPECT_EQ(run({1, 2, 3, 4, 5}), (Ids{10, 20, 30, 40, 50}));
  EXPECT_EQ(model_->started(), (Batches{{1, 2}, {3}, {4, 5}}));
  EXPECT_EQ(stats().split, 1);
  start({2, 4}, {.deterministic = true});
  EXPECT_EQ(kind_of_error([&] { run({1, 2, 3}); }), ErrorKind::OutOfMemory);
}

TEST_F(Scheduling, ASerialDeviceGetsOneLane) {
  device_->is_serial = true;
  start({4, 4});
  const auto first = occupy();
  const auto second = submit({1});
  EXPECT_EQ(stats().queued, 1);
  model_->release(0);
}

TEST_F(Scheduling, AFullQueueBlocksItsSubmittersInOrder) {
  start({1, 1}, {.max_batch = 1});
  const auto first = occupy();
  const auto second = submit({1});
  std::atomic<int> returned = 0;
  const auto submit_and_wait = [&](int64_t id) {
    const auto future = submit({id});
    ++returned;
    future->get();
  };
  {
    const std::jthread third = queued([&] { submit_and_wait(2); });
    const std::jthread fourth = queued([&] { submit_and_wait(3); });
    EXPECT_EQ(returned, 0);
    EXPECT_TRUE(second->cancel());
    await([&] { return returned == 1; });
    model_->release(0);
  }
  EXPECT_EQ(model_->started(), (Batches{{0}, {2}, {3}}));
}

TEST_F(Scheduling, OnlyAWaitingRequestCanBeCancelled) {
  start({1, 4});
  const auto first = occupy();
  const auto second = submit({1});
  int calls = 0;
  second->on_end([&] { ++calls; });
  submit({2});  // destroying a future cancels it
  EXPECT_FALSE(first->cancel());
  EXPECT_FALSE(second->wait_for(0s));
  EXPECT_TRUE(second->cancel());
  EXPECT_FALSE(second->cancel());
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(kind_of_error([&] { second->get(); }), ErrorKind::Cancelled);
  model_->release(0);
  EXPECT_EQ(answer_of(first->get()), Ids{0});
  EXPECT_EQ(model_->started(), Batches{{0}});
  EXPECT_EQ(stats().cancelled, 2);
}

TEST_F(Scheduling, WaitingCallersGiveUpWhenAskedOrAtTheirDeadline) {
  start({1, 1});
  const auto first = occupy();
  const auto second = submit({1}, {1h});
  const Patience at_once{.should_cancel = [] { return true; }};
  EXPECT_EQ(kind_of_error([&] { run({2}, at_once); }), ErrorKind::Cancelled);
  EXPECT_EQ(kind_of_error([&] { submit({3}, at_once); }), ErrorKind::Cancelled);
  EXPECT_EQ(kind_of_error([&] { run({4}, {1ms}); }), ErrorKind::DeadlineExceeded);
  EXPECT_EQ(kind_of_error([&] { submit({5}, {1ms})->get(); }), ErrorKind::DeadlineExceeded);
  EXPECT_FALSE(second->wait_for(0s));
  skipped_ = 2h;
  EXPECT_EQ(kind_of_error([&] { second->get(); }), ErrorKind::DeadlineExceeded);
  model_->release(0);
}

TEST_F(Scheduling, ARequestThatNobodyWaitsOnStillEndsAtItsDeadline) {
  start({1, 4});
  const auto first = occupy();
  std::atomic<bool> has_ended = false;
  const auto second = submit({1}, {2ms});
  second->on_end([&] { has_ended = true; });
  await([&] { return has_ended.load(); });
  EXPECT_EQ(stats().expired, 1);
  model_->release(0);
}

TEST_F(Scheduling, AModelGoesWithItsLastRequestThoughFuturesRemain) {
  start({1, 4});
  const auto first = occupy();
  const auto second = submit({1});
  const std::weak_ptr<const LoadedModel> loaded = queue_->model;
  queue_.reset();
  scheduler_.reset();
  EXPECT_FALSE(loaded.expired());
  model_->release(0);
  EXPECT_EQ(answer_of(second->get()), Ids{10});
  EXPECT_TRUE(loaded.expired());
}

TEST_F(Scheduling, WarmingCoversTheBatchesThatTheCallersCanForm) {
  start({1, 4});
  scheduler_->warm(*queue_, request_for({1}), 5);
  EXPECT_EQ(model_->sizes(), (Ids{1, 2, 3, 4, 6}));
  scheduler_->warm(*queue_, request_for({1, 2, 3, 4, 5}), 0);
  EXPECT_EQ(model_->sizes(), (Ids{1, 2, 3, 4, 6, 5, 12, 16}));
}

TEST_F(Scheduling, ManyThreadsGetTheirOwnAnswersInsideTheBudget) {
  device_ = std::make_shared<FakeDevice>(7);
  start({4, 3});
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int64_t thread = 0; thread < 8; ++thread) {
      threads.emplace_back([this, thread] {
        for (int64_t i = 0; i < 150; ++i) {
          const Ids ids(1 + (i * thread) % 9, 1000 * thread + i);
          if (i % 7 == 0) submit(ids);
          EXPECT_EQ(i % 2 == 0 ? run(ids) : answer_of(submit(ids)->get()), Ids(ids.size(), 10 * ids[0]));
        }
      });
    }
  }
  EXPECT_EQ(stats().failed + stats().queued + stats().running, 0);
  EXPECT_LE(device_->budget()->figures().peak, device_->budget()->figures().limit);
}

}  // namespace
}  // namespace lw::test
