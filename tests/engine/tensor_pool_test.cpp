#include "device/tensor_pool.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace lw::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20U;

class TensorPoolTest : public testing::Test {
 protected:
  TensorPool::Block take(size_t bytes) const {
    return pool->take(bytes, [] { return "a tensor"; });
  }

  size_t live_bytes = 0;
  int allocations = 0;
  std::shared_ptr<Budget> budget = std::make_shared<Budget>();
  std::shared_ptr<TensorPool> pool = TensorPool::create(budget, [this](size_t bytes) {
    ++allocations;
    live_bytes += bytes;
    return TensorPool::Block(new std::byte, [this, bytes](const std::byte* block) {
      live_bytes -= bytes;
      delete block;
    });
  });
};

TEST_F(TensorPoolTest, ReusesOnlyWhatHasBeenReleased) {
  const TensorPool::Block held = take(1000);
  const std::byte* released = take(1000).get();
  EXPECT_EQ(budget->figures().of(Use::Tensors), 1024U);
  EXPECT_EQ(budget->figures().of(Use::Arenas), 1024U);

  const TensorPool::Block again = take(900);
  EXPECT_EQ(again.get(), released);
  EXPECT_NE(again, held);
  EXPECT_EQ(allocations, 2);
  EXPECT_EQ(budget->figures().of(Use::Tensors), 2048U);
}

TEST_F(TensorPoolTest, YieldsIdleBlocksToTheBudget) {
  budget->set_limit(100 * kMiB);
  TensorPool::Block block = take(60 * kMiB);
  EXPECT_THROW(take(50 * kMiB), Error);
  block.reset();
  EXPECT_EQ(live_bytes, 60 * kMiB);
  const Charge weights = budget->charge(Use::Weights, 50 * kMiB, [] { return "a model"; });
  EXPECT_EQ(live_bytes, 0U);
}

TEST_F(TensorPoolTest, KeepsLittleOfSizesThatNeverRecur) {
  for (size_t mebibytes = 2; mebibytes <= 200; mebibytes += 2) take(mebibytes * kMiB);
  EXPECT_LE(live_bytes, 1300 * kMiB);
}

TEST_F(TensorPoolTest, SettlesUnderATensorThatGrowsAgainAndAgain) {
  const auto grow = [&] {
    allocations = 0;
    for (size_t mebibytes = 2; mebibytes <= 200; mebibytes += 2) take(mebibytes * kMiB);
    return allocations;
  };
  grow();
  grow();
  EXPECT_EQ(grow(), 0);
}

TEST_F(TensorPoolTest, ABlockOutlivesThePool) {
  TensorPool::Block block = take(kMiB);
  pool.reset();
  EXPECT_EQ(live_bytes, kMiB);
  block.reset();
  EXPECT_EQ(live_bytes, 0U);
  EXPECT_EQ(budget->figures().of(Use::Tensors), 0U);
}

}  // namespace
}  // namespace lw::test
