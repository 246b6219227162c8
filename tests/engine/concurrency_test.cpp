#include "plan/concurrency.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "engine/cases.h"

namespace lw::test {
namespace {

// `count` chains of `depth` layers over one input, whose results are added up.
plan::Plan towers(int count, int depth) {
  return plan_of({"", [=](ir::Builder& b) {
                    const ir::Value x = b.input(kFloat, {b.add_size("m"), 64});
                    std::optional<ir::Value> sum;
                    for (int tower = 0; tower < count; ++tower) {
                      ir::Value y = x;
                      for (int layer = 0; layer < depth; ++layer) y = matmul(b, y, weights(b, {64, 64}));
                      sum = sum ? binary(b, ir::Op::Add, *sum, y) : y;
                    }
                    return std::vector{*sum};
                  }});
}

size_t count_branches(const plan::Binding& binding) {
  return std::set(binding.branches.begin(), binding.branches.end()).size();
}

// For each step, those that have ended before it starts.
std::vector<std::set<size_t>> find_ancestors(const plan::Plan& plan, const plan::Binding& binding) {
  std::vector<size_t> steps(plan.steps.size());
  std::iota(steps.begin(), steps.end(), 0);
  std::vector<std::set<size_t>> ancestors(steps.size());
  for (const plan::Edge& edge : plan::find_edges(plan, binding, steps)) {
    ancestors[edge.to].insert(edge.from);
    ancestors[edge.to].insert(ancestors[edge.from].begin(), ancestors[edge.from].end());
  }
  return ancestors;
}

void expect_no_race(const plan::Plan& plan, const plan::Binding& binding) {
  const auto touches = [&](const plan::Step& step, plan::BufferId other) {
    std::vector<plan::BufferId> buffers = step.reads();
    buffers.push_back(step.output());
    if (const std::optional<plan::BufferId> scratch = step.scratch()) buffers.push_back(*scratch);
    const auto end_of = [&](plan::BufferId id) { return binding.offsets[id] + plan.bytes_of(id, binding.sizes); };
    return std::ranges::any_of(buffers, [&](plan::BufferId id) {
      return plan.buffers[id].kind != plan::BufferKind::Constant &&
             std::max(binding.offsets[id], binding.offsets[other]) < std::min(end_of(id), end_of(other));
    });
  };
  const std::vector<std::set<size_t>> ancestors = find_ancestors(plan, binding);
  for (size_t later = 0; later < plan.steps.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const plan::Step& first = plan.steps[earlier];
      const plan::Step& second = plan.steps[later];
      if (touches(first, second.output()) || touches(second, first.output())) {
        EXPECT_TRUE(ancestors[later].contains(earlier)) << earlier << " before " << later;
      }
    }
  }
}

TEST(Concurrency, SmallTowersRunSideBySideInRoomOfTheirOwn) {
  const plan::Plan plan = towers(4, 6);
  const plan::Binding binding = plan::bind(plan, {8});
  EXPECT_EQ(count_branches(binding), 4);
  expect_no_race(plan, binding);
  const std::vector<std::set<size_t>> ancestors = find_ancestors(plan, binding);
  // Only the last layer of a tower, which adds, waits for another.
  EXPECT_GE(std::ranges::count_if(ancestors, [](const auto& before) { return before.size() < 5; }), 4 * 5);
  EXPECT_EQ(ancestors.back().size(), plan.steps.size() - 1);
}

TEST(Concurrency, AChainAndStepsThatFillTheGpuKeepTheirOrder) {
  EXPECT_EQ(count_branches(plan::bind(towers(1, 20), {8})), 1);
  EXPECT_EQ(count_branches(plan::bind(towers(4, 6), {1 << 20})), 1);
}

TEST(Concurrency, OverlapMayNotDoubleTheArena) {
  const plan::Plan plan = towers(8, 6);
  EXPECT_GT(count_branches(plan::bind(plan, {64})), 1);
  EXPECT_EQ(count_branches(plan::bind(plan, {4096})), 1);
}

TEST(Concurrency, EdgesOrderEveryReuseOfTheArenaWhateverTheBranches) {
  std::mt19937 random(1);
  const auto check = [&](const plan::Plan& plan, const plan::Sizes& sizes) {
    plan::Binding binding = plan::bind(plan, sizes);
    for (int round = 0; round < 4; ++round) {
      expect_no_race(plan, binding);
      for (uint8_t& branch : binding.branches) branch = random() % (2 + round);
    }
  };
  check(towers(3, 8), {1 << 20});
  for (const Case& example : all_cases()) check(plan_of(example), example.sizes[0]);
}

}  // namespace
}  // namespace lw::test
