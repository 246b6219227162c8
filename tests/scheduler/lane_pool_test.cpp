#include "scheduler/lane_pool.h"

#include <gtest/gtest.h>

#include <optional>

#include "scheduler/fake_device.h"

namespace lw::test {
namespace {

class LanePoolTest : public testing::Test {
 protected:
  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>();
};

TEST_F(LanePoolTest, MakesALaneOnlyWhenTheOthersAreInUse) {
  LanePool pool(device, 4);
  EXPECT_EQ(device->lanes_made, 0);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(number_of(LaneLease(pool).lane()), 0);
  const LaneLease first(pool);
  const LaneLease second(pool);
  EXPECT_EQ(device->lanes_made, 2);
}

TEST_F(LanePoolTest, PrefersTheMostRecentlyUsedLane) {
  LanePool pool(device, 4);
  std::optional<LaneLease> leases[3];
  for (auto& lease : leases) lease.emplace(pool);
  for (const int lane : {2, 0, 1}) leases[lane].reset();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(number_of(LaneLease(pool).lane()), 1);
}

TEST_F(LanePoolTest, ServesWaitersInOrderAndBeforeTheThreadThatGaveTheLaneBack) {
  LanePool pool(device, 1);
  std::optional<LaneLease> held(std::in_place, pool);
  std::vector<size_t> served;  // guarded by the only lane
  std::vector<std::jthread> waiters;
  for (size_t i = 0; i < 5; ++i) {
    waiters.emplace_back([&, i] {
      const LaneLease lease(pool);
      served.push_back(i);
    });
    await([&] { return pool.waiting() == i + 1; });
  }
  held.reset();
  const LaneLease again(pool);
  EXPECT_EQ(served, (std::vector<size_t>{0, 1, 2, 3, 4}));
  EXPECT_EQ(device->lanes_made, 1);
}

TEST_F(LanePoolTest, KeepsItsCapacityWhenALaneCannotBeMade) {
  LanePool pool(device, 2);
  std::optional<LaneLease> first(std::in_place, pool);
  device->out_of_memory = true;
  for (int i = 0; i < 3; ++i) EXPECT_THROW(LaneLease{pool}, Error);
  first.reset();
  const LaneLease existing(pool);
  device->out_of_memory = false;
  EXPECT_EQ(number_of(LaneLease(pool).lane()), 1);
}

}  // namespace
}  // namespace lw::test
