#include "scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <limits>

#include "scheduler/fake_device.h"
#include "support/errors.h"
#include "support/threads.h"

namespace lw::test {
namespace {

using laneway::test::on_threads;
using laneway::test::throws;
using Ids = std::vector<int64_t>;
using Seconds = std::chrono::duration<double>;

class SchedulerTest : public testing::Test {
 protected:
  void start(const Scheduler::Limits& limits) { scheduler = std::make_shared<Scheduler>(device, limits); }
  std::unique_ptr<Job> submit(int64_t id) { return scheduler->submit(model, request_for(id)); }

  int64_t run(int64_t id) {
    Request request = request_for(id);
    scheduler->run(*model, request);
    return answer_of(request);
  }

  // Gives a job that has started and goes on until it is released.
  std::unique_ptr<Job> submit_held(int64_t id) {
    const size_t before = model->started().size();
    model->hold(id);
    auto job = submit(id);
    await([&] { return model->started().size() > before; });
    return job;
  }

  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>();
  std::shared_ptr<FakeExecutable> model = std::make_shared<FakeExecutable>();
  std::shared_ptr<Scheduler> scheduler;
};

TEST_F(SchedulerTest, RunUsesTheCallersThreadAndStartsNoOther) {
  start({.lanes = 4, .workers = 4, .queued = 4});
  EXPECT_EQ(run(7), 70);
  EXPECT_EQ(model->last_thread(), std::this_thread::get_id());
  EXPECT_EQ(scheduler->load().workers, 0U);
}

TEST_F(SchedulerTest, AFailureReachesItsOwnCallerAndFreesTheLane) {
  start({.lanes = 1, .workers = 1, .queued = 4});
  EXPECT_TRUE(throws<Error>([&] { run(-1); }, "request -1"));
  const auto bad = submit(-2);
  const auto good = submit(3);
  EXPECT_EQ(answer_of(good->get()), 30);
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(throws<Error>([&] { bad->get(); }, "request -2"));
}

TEST_F(SchedulerTest, AJobFailsWhenItsLaneCannotBeMade) {
  start({.lanes = 1, .workers = 1, .queued = 4});
  device->out_of_memory = true;
  EXPECT_TRUE(throws<Error>([&] { submit(1)->get(); }, "no room for a lane"));
  device->out_of_memory = false;
  EXPECT_EQ(answer_of(submit(2)->get()), 20);
}

TEST_F(SchedulerTest, OneJobAtATimeNeedsOneWorkerAndOneLane) {
  start({.lanes = 4, .workers = 4, .queued = 4});
  for (int64_t id = 0; id < 100; ++id) EXPECT_EQ(answer_of(submit(id)->get()), 10 * id);
  EXPECT_EQ(scheduler->load().workers, 1U);
  EXPECT_EQ(device->lanes_made, 1);
}

TEST_F(SchedulerTest, JobsRunSideBySideUpToTheWorkerLimit) {
  start({.lanes = 4, .workers = 2, .queued = 4});
  const auto first = submit_held(1);
  const auto second = submit_held(2);
  const auto third = submit(3);
  EXPECT_EQ(scheduler->load().workers, 2U);
  EXPECT_EQ(run(4), 40);
  model->release(2);
  EXPECT_EQ(answer_of(third->get()), 30);
  EXPECT_FALSE(first->wait_for(Seconds(0)));
  model->release(1);
  EXPECT_TRUE(first->wait_for(Seconds(std::numeric_limits<double>::infinity())));
  EXPECT_EQ(model->started(), (Ids{1, 2, 4, 3}));
}

TEST_F(SchedulerTest, AFullQueueBlocksSubmittersAndAdmitsThemInOrder) {
  start({.lanes = 1, .workers = 1, .queued = 1});
  const auto running = submit_held(1);
  const auto queued = submit(2);
  std::atomic<int64_t> admitted = 0;
  std::vector<std::jthread> submitters;
  for (const int64_t id : {3, 4}) {
    submitters.emplace_back([&, id] {
      const auto job = submit(id);
      admitted = id;
      EXPECT_EQ(answer_of(job->get()), 10 * id);
    });
    await([&] { return scheduler->load().queued == static_cast<size_t>(id - 1); });
  }
  EXPECT_EQ(admitted, 0);
  EXPECT_TRUE(queued->cancel());
  await([&] { return admitted != 0; });
  EXPECT_EQ(admitted, 3);
  model->release(1);
  submitters.clear();
  EXPECT_EQ(model->started(), (Ids{1, 3, 4}));
}

TEST_F(SchedulerTest, OnlyAJobThatHasNotStartedCanBeCancelled) {
  start({.lanes = 1, .workers = 1, .queued = 4});
  const auto running = submit_held(1);
  const auto withdrawn = submit(2);
  const auto kept = submit(3);
  submit(4).reset();
  EXPECT_FALSE(running->cancel());
  EXPECT_TRUE(withdrawn->cancel());
  EXPECT_FALSE(withdrawn->cancel());
  EXPECT_TRUE(withdrawn->wait_for(Seconds(0)));
  EXPECT_TRUE(throws<Error>([&] { withdrawn->get(); }, "cancelled"));
  model->release(1);
  EXPECT_EQ(answer_of(kept->get()), 30);
  EXPECT_FALSE(kept->cancel());
  EXPECT_EQ(model->started(), (Ids{1, 3}));
}

TEST_F(SchedulerTest, AJobThatWaitsForALaneCanStillBeCancelled) {
  start({.lanes = 1, .workers = 1, .queued = 4});
  model->hold(1);
  std::jthread caller([&] { run(1); });
  await([&] { return model->started().size() == 1; });
  const auto job = submit(2);
  await([&] { return scheduler->load().waiting_for_lane == 1; });
  EXPECT_TRUE(job->cancel());
  model->release(1);
  caller.join();
  EXPECT_EQ(answer_of(submit(3)->get()), 30);
  EXPECT_EQ(model->started(), (Ids{1, 3}));
}

TEST_F(SchedulerTest, DestroyingARunningJobWaitsForIt) {
  start({.lanes = 1, .workers = 1, .queued = 4});
  auto job = submit_held(1);
  std::atomic<bool> destroying = false;
  std::atomic<bool> released = false;
  const std::jthread owner([&] {
    destroying = true;
    job.reset();
    EXPECT_TRUE(released);
  });
  await([&] { return destroying.load(); });
  for (int i = 0; i < 1000; ++i) std::this_thread::yield();
  released = true;
  model->release(1);
}

TEST_F(SchedulerTest, JobsKeepAliveWhatTheyNeedAndTheLastOneFreesIt) {
  start({.lanes = 1, .workers = 1, .queued = 4});
  auto running = submit_held(1);
  auto queued = submit(2);
  FakeExecutable& executable = *model;
  const std::weak_ptr<FakeDevice> weak_device = std::exchange(device, nullptr);
  const std::weak_ptr<FakeExecutable> weak_model = std::exchange(model, nullptr);
  scheduler.reset();
  executable.release(1);
  EXPECT_EQ(answer_of(queued->get()), 20);
  running.reset();
  queued.reset();
  EXPECT_TRUE(weak_device.expired());
  EXPECT_TRUE(weak_model.expired());
}

TEST_F(SchedulerTest, ManyThreadsRunSubmitAndCancelAtOnce) {
  constexpr int64_t kThreads = 8;
  constexpr int64_t kRounds = 300;
  start({.lanes = 3, .workers = 2, .queued = 2});
  std::atomic<int64_t> cancelled = 0;
  on_threads(kThreads, [&](int64_t thread) {
    for (int64_t id = thread * kRounds; id < (thread + 1) * kRounds; ++id) {
      const auto job = submit(id);
      if (id % 2 == 0) {
        EXPECT_EQ(run(id), 10 * id);
      }
      if (id % 3 == 0 && job->cancel()) {
        ++cancelled;
      } else {
        EXPECT_EQ(answer_of(job->get()), 10 * id);
      }
    }
  });
  EXPECT_EQ(static_cast<int64_t>(model->started().size()), kThreads * kRounds * 3 / 2 - cancelled);
  EXPECT_LE(device->lanes_made, 3);
}

}  // namespace
}  // namespace lw::test
