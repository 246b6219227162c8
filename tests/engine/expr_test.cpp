#include "ir/expr.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace lw::ir {
namespace {

const Expr kBatch = Expr::size(0);
const Expr kLength = Expr::size(1);

TEST(Expr, EqualPolynomialsCompareEqual) {
  EXPECT_EQ((kBatch + 1) * (kBatch - 1), kBatch * kBatch - 1);
  EXPECT_EQ(to_string(kLength * 3 - kBatch * kLength + 2), "-s0*s1 + 3*s1 + 2");
  EXPECT_EQ(exact_div(kBatch * kLength * 768, kBatch * kLength * 64), Expr(12));
  EXPECT_EQ(exact_div(kBatch * kBatch - 1, kBatch + 1), kBatch - 1);
  EXPECT_FALSE(exact_div(kBatch * 3 + 1, 3));
}

TEST(Expr, ReshapingThereAndBackLeavesNoDivision) {
  const Dims heads{kBatch, kLength + 1, 12, 64};
  const Dims rows{kBatch * (kLength + 1), 768};
  const Dims index = loop_index(heads);
  const Dims in_rows = unflatten_index(flatten_index(index, heads), rows);
  EXPECT_EQ(to_string(in_rows), "[i0 + i0*s1 + i1, 64*i2 + i3]");
  EXPECT_EQ(unflatten_index(flatten_index(in_rows, rows), heads), index);
}

TEST(Expr, HalvingTwiceIsOneDivision) { EXPECT_EQ(ceil_div(ceil_div(kLength, 2), 2), floor_div(kLength + 3, 4)); }

TEST(Expr, ATableSlicedToTheLengthBroadcastsToTheLength) {
  EXPECT_EQ(broadcast_size(min(kLength, 512), kLength), kLength);
  EXPECT_EQ(evaluate(broadcast_size(kBatch, kLength), std::array<int64_t, 2>{1, 0}), 0);
}

TEST(Expr, OverflowIsAnError) { EXPECT_THROW(Expr(INT64_MAX) * kBatch * 2, Error); }

// Builds an expression beside its value at one point, in plain integers.
class RandomExpr {
 public:
  explicit RandomExpr(uint32_t seed) : random_(seed), sizes_{1 + pick(6), 1 + pick(9)} {
    for (const Expr& extent : {kBatch, kLength, kBatch * kLength * 4, Expr(4)}) {
      variables_.push_back(Expr::variable(static_cast<int>(variables_.size()), extent));
      point_.emplace_back(pick(evaluate(extent, sizes_)));
    }
  }

  std::pair<Expr, int64_t> grow(int depth) {
    if (depth == 0) {
      const int64_t choice = pick(8);
      const Expr leaf = choice < 4   ? variables_[choice]
                        : choice < 6 ? Expr::size(static_cast<int>(choice) - 4)
                                     : pick(13) - 4;
      return {leaf, value_of(leaf)};
    }
    const auto [a, x] = grow(depth - 1);
    const auto [b, y] = grow(static_cast<int>(pick(depth)));
    const Expr divisor = std::array<Expr, 6>{2, 4, 12, kLength, kLength * 4, kBatch + 1}[pick(6)];
    const int64_t d = value_of(divisor);
    const int64_t remainder = (x % d + d) % d;
    switch (pick(8)) {
      case 0: return {a - b, x - y};
      case 1: return {a * divisor + b, x * d + y};
      case 2: return {min(a, b), std::min(x, y)};
      case 3: return {max(a, b), std::max(x, y)};
      case 4: return {choose(less(a, b), a * 2, b), x < y ? x * 2 : y};
      case 5: return {mod(a, divisor), remainder};
      default: return {floor_div(a, divisor), (x - remainder) / d};
    }
  }

  int64_t value_of(const Expr& e) const { return evaluate(substitute_variables(e, point_), sizes_); }

 private:
  int64_t pick(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  std::mt19937 random_;
  std::vector<int64_t> sizes_;
  Dims variables_;
  Dims point_;
};

TEST(Expr, SimplifyingKeepsTheValueAndProofsAreTrue) {
  int proofs = 0;
  for (uint32_t seed = 0; seed < 1500; ++seed) {
    RandomExpr random(seed);
    const auto [e, value] = random.grow(static_cast<int>(1 + seed % 3));
    ASSERT_EQ(random.value_of(e), value) << "seed " << seed << ": " << to_string(e);
    ASSERT_FALSE(provably_non_negative(e - value - 1)) << "seed " << seed << ": " << to_string(e);
    ASSERT_FALSE(provably_non_negative(value - 1 - e)) << "seed " << seed << ": " << to_string(e);
    proofs += provably_non_negative(e) ? 1 : 0;
  }
  EXPECT_GT(proofs, 700);
}

}  // namespace
}  // namespace lw::ir
