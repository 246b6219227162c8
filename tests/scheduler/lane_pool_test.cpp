#include "scheduler/lane_pool.h"

#include <gtest/gtest.h>

#include "scheduler/fake_device.h"

namespace lw::test {
namespace {

class Lanes : public testing::Test {
 protected:
  using Lease = std::unique_ptr<LaneLease>;

  Lanes() { device_->budget()->add_reclaimer(pool_); }

  Lease lease(size_t pages) {
    return std::make_unique<LaneLease>(*pool_, pages * kPageBytes, false, [] { return "the test"; });
  }

  Budget& budget() { return *device_->budget(); }
  size_t arena_pages() { return budget().figures().of(Use::Arenas) / kPageBytes; }

  // Starts a thread, and returns once that waits in the pool.
  std::jthread waiting(const std::function<void()>& action) {
    const size_t before = pool_->waiting();
    std::jthread thread(action);
    await([&] { return pool_->waiting() > before; });
    return thread;
  }

  std::shared_ptr<FakeDevice> device_ = std::make_shared<FakeDevice>(10);
  std::shared_ptr<LanePool> pool_ = std::make_shared<LanePool>(device_, 3);
};

TEST_F(Lanes, OneIsMadeOnlyWhenTheOthersAreInUse) {
  lease(1);
  const Lease first = lease(2);
  EXPECT_EQ(device_->lanes_made, 1);
  EXPECT_EQ(number_of(lease(1)->lane()), 1);
  EXPECT_EQ(arena_pages(), 3);
}

TEST_F(Lanes, ASmallRequestLeavesTheLargeArenaFree) {
  {
    const Lease large = lease(6);
    lease(2);
  }
  EXPECT_EQ(lease(1)->lane().bytes(), 2 * kPageBytes);
}

TEST_F(Lanes, AFailureToMakeOneLosesNoPlace) {
  device_->out_of_memory = true;
  for (int i = 0; i < 4; ++i) EXPECT_EQ(kind_of_error([&] { lease(1); }), ErrorKind::OutOfMemory);
  device_->out_of_memory = false;
  const std::array held{lease(1), lease(1), lease(1)};
  EXPECT_EQ(device_->lanes_made, 3);
}

TEST_F(Lanes, IdleArenasGiveWayToALargerOne) {
  { const std::array held{lease(3), lease(3), lease(3)}; }
  EXPECT_EQ(lease(10)->lane().bytes(), 10 * kPageBytes);
  EXPECT_EQ(arena_pages(), 10);
  pool_->trim();
  EXPECT_EQ(arena_pages(), 0);
}

TEST_F(Lanes, UnderPressureRequestsTakeTurnsAtOneLane) {
  Lease first = lease(6);
  const int number = number_of(first->lane());
  const std::jthread second = waiting([&] { EXPECT_EQ(number_of(lease(6)->lane()), number); });
  first.reset();
}

TEST_F(Lanes, SmallRequestsDoNotStarveALargeOne) {
  Lease held = lease(4);
  lease(1);
  std::atomic<bool> large_has_run = false;
  const std::jthread large = waiting([&] {
    const Lease own = lease(10);
    large_has_run = true;
  });
  await([&] { return arena_pages() <= 5; });
  const std::jthread small = waiting([&] {
    lease(1);
    EXPECT_TRUE(large_has_run);
  });
  held.reset();
}

TEST_F(Lanes, WhatCannotFitIsRefusedAtOnceWithTheFigures) {
  const Lease held = lease(2);
  const std::optional<Error> error = error_of([&] { lease(11); });
  ASSERT_TRUE(error);
  EXPECT_EQ(std::string(error->what()),
            "the test needs 22 MiB (23068672 bytes), and 20 MiB (20971520 bytes) of the 52 MiB budget are free; raise "
            "memory_budget, unload a model, or set precision=fp16");
  EXPECT_EQ(lease(8)->lane().bytes(), 8 * kPageBytes);
}

TEST_F(Lanes, ATensorWaitsForABusyArenaAndTakesItsMemory) {
  Lease held = lease(8);
  Charge tensor;
  {
    const std::jthread allocating =
        waiting([&] { tensor = budget().charge(Use::Tensors, 7 * kPageBytes, [] { return "a tensor"; }); });
    held.reset();
  }
  EXPECT_EQ(pool_->room(), 3 * kPageBytes);
  EXPECT_EQ(kind_of_error([&] { lease(4); }), ErrorKind::OutOfMemory);
  tensor = {};
  EXPECT_EQ(lease(4)->lane().bytes(), 4 * kPageBytes);
  EXPECT_LE(budget().figures().peak, budget().figures().limit);
}

TEST_F(Lanes, TheTunerIsAskedToGiveWayToARequest) {
  std::optional<Charge> scratch = budget().try_charge(Use::Tuning, 6 * kPageBytes);
  EXPECT_FALSE(budget().is_pressed());
  const std::jthread request([&] { EXPECT_EQ(lease(5)->lane().bytes(), 5 * kPageBytes); });
  await([&] { return budget().is_pressed(); });
  scratch.reset();
}

TEST_F(Lanes, ALowerLimitTakesIdleArenasButNotWhatIsHeld) {
  const Charge tensor = budget().charge(Use::Tensors, 2 * kPageBytes, [] { return "a tensor"; });
  lease(8);
  EXPECT_EQ(kind_of_error([&] { budget().set_limit(least_limit(kPageBytes, 0)); }), ErrorKind::OutOfMemory);
  budget().set_limit(least_limit(3 * kPageBytes, 0));
  EXPECT_EQ(arena_pages(), 0);
  EXPECT_EQ(pool_->room(), kPageBytes);
}

TEST(Budget, TheLeastLimitIsExact) {
  for (const size_t bytes : {kPageBytes, 700 * kPageBytes, 20000 * kPageBytes}) {
    const size_t limit = least_limit(bytes, 1);
    for (const size_t given : {limit, limit - 1}) {
      const auto budget = std::make_shared<Budget>(given);
      const std::optional<Charge> model = budget->try_charge(Use::Reserve, 0);
      EXPECT_EQ(budget->try_charge(Use::Weights, bytes).has_value(), given == limit);
    }
  }
}

TEST(Budget, TheReserveKeepsWhatTheDriverKeeps) {
  const auto budget = std::make_shared<Budget>(least_limit(kPageBytes, 1));
  std::optional<Charge> model = budget->try_charge(Use::Reserve, 0);
  budget->keep_in_reserve(reserve_for(0, 1) - kPageBytes);
  model.reset();
  EXPECT_EQ(budget->room(), 2 * kPageBytes);
}

TEST(Budget, MemoryThatAnEarlierReclaimerTakesMeanwhileIsReclaimedToo) {
  struct Holder final : Reclaimer {
    bool reclaim(const Attempt& attempt) override {
      if (heir != nullptr && held) heir->held = std::move(held);
      held.reset();
      return attempt();
    }
    std::optional<Charge> held;
    Holder* heir = nullptr;
  };
  const auto budget = std::make_shared<Budget>(least_limit(kPageBytes, 0));
  const auto lanes = std::make_shared<Holder>();
  const auto streams = std::make_shared<Holder>();
  budget->add_reclaimer(lanes);
  budget->add_reclaimer(streams);
  streams->held = budget->try_charge(Use::Arenas, kPageBytes);
  streams->heir = lanes.get();
  ASSERT_TRUE(streams->held);
  EXPECT_NO_THROW(budget->charge(Use::Arenas, kPageBytes, [] { return "the test"; }));
}

}  // namespace
}  // namespace lw::test
