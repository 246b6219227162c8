#include "plan/concurrency.h"

#include <algorithm>
#include <array>

namespace lw::plan {
namespace {

// Rough figures of an H100, in microseconds. Overlap hides the latency of small kernels, and none of the work.
constexpr double kKernelLatency = 3;
constexpr double kRecurrentStep = 2;
constexpr double kWaitForABranch = 2;
constexpr double kWorkThatFillsTheGpu = 12;
constexpr double kLaunchOfABranchedGraph = 10;
constexpr double kBytesInAMicrosecond = 2e6;
constexpr double kMultiplyAddsInAMicrosecond = 5e7;
constexpr double kLeastGain = 0.1;

struct ArenaRange {
  size_t begin = 0;
  size_t end = 0;
  bool writes = false;
};

std::vector<ArenaRange> ranges_of(const Plan& plan, const Binding& binding, const Step& step) {
  std::vector<ArenaRange> accesses;
  const auto add = [&](BufferId id, bool writes) {
    if (plan.buffers[id].kind == BufferKind::Constant) return;
    accesses.push_back({binding.offsets[id], binding.offsets[id] + plan.bytes_of(id, binding.sizes), writes});
  };
  for (const BufferId read : step.reads()) add(read, false);
  for (const BufferId written : step.writes()) add(written, true);
  if (const std::optional<BufferId> scratch = step.scratch()) add(*scratch, true);
  return accesses;
}

bool conflict(std::span<const ArenaRange> first, std::span<const ArenaRange> second) {
  return std::ranges::any_of(first, [&](const ArenaRange& a) {
    return std::ranges::any_of(
        second, [&](const ArenaRange& b) { return (a.writes || b.writes) && a.begin < b.end && b.begin < a.end; });
  });
}

double work_of(const Plan& plan, const Step& step, const Sizes& sizes, std::span<const size_t> bytes) {
  const auto size = [&](const ir::Expr& e) { return static_cast<double>(evaluate(e, sizes)); };
  const auto* gemm = std::get_if<Gemm>(&step.work);
  double multiply_adds = 0;
  if (gemm != nullptr) {
    const auto& right = gemm->right.shape;
    multiply_adds = size(gemm->epilogue.rows) * size(gemm->shape[3]) * size(right[3]) *
                    (gemm->conv ? size(right[1]) * size(right[2]) : 1);
  } else if (const auto* attention = std::get_if<Attention>(&step.work)) {
    multiply_adds = 2 * size(attention->score.rows) * size(attention->score.columns) * size(attention->keys.shape[3]);
  }
  const auto* recurrence = step.routine() != nullptr ? std::get_if<ir::Recurrence>(&step.routine()->kind) : nullptr;
  if (recurrence != nullptr) {
    const std::vector<ir::Dims>& shapes = step.routine()->shapes;
    return kRecurrentStep * size(shapes[0][1]) / (recurrence->is_packed ? size(shapes[1][0]) : 1);
  }
  size_t moved = bytes[step.output()];
  for (const BufferId read : step.reads()) {
    // Other steps gather from a large constant.
    if (gemm != nullptr || plan.buffers[read].kind != BufferKind::Constant) moved += bytes[read];
  }
  return std::max(static_cast<double>(moved) / kBytesInAMicrosecond, multiply_adds / kMultiplyAddsInAMicrosecond);
}

}  // namespace

std::vector<double> estimate_work(const Plan& plan, const Sizes& sizes, std::span<const size_t> bytes) {
  std::vector<double> work(plan.steps.size());
  std::ranges::transform(plan.steps, work.begin(), [&](const Step& step) { return work_of(plan, step, sizes, bytes); });
  return work;
}

// List scheduling: each step goes where it can start first.
std::vector<uint8_t> assign_branches(const Plan& plan, std::span<const double> work_by_step) {
  struct Result {
    double ready = 0;
    uint8_t branch = 0;
  };
  std::vector<Result> results(plan.buffers.size());
  std::array<double, kMostBranches> ends{};
  std::vector<uint8_t> branches;
  branches.reserve(plan.steps.size());
  double all_work = 0;
  for (const Step& step : plan.steps) {
    std::array<double, kMostBranches> starts = ends;
    Result latest;
    for (const BufferId read : step.reads()) {
      const Result& operand = results[read];
      if (operand.ready == 0) continue;
      if (operand.ready > latest.ready) latest = operand;
      for (size_t b = 0; b < kMostBranches; ++b)
        starts[b] = std::max(starts[b], operand.ready + (b == operand.branch ? 0 : kWaitForABranch));
    }
    const double work = work_by_step[branches.size()];
    auto branch = static_cast<uint8_t>(std::ranges::min_element(starts) - starts.begin());
    if (starts[branch] + kWaitForABranch >= starts[latest.branch]) branch = latest.branch;  // it must come back too
    ends[branch] = starts[branch] + kKernelLatency + work;
    if (work > kWorkThatFillsTheGpu) {
      branch = 0;
      ends.fill(std::ranges::max(starts) + kKernelLatency + work);
    }
    for (const BufferId written : step.writes()) results[written] = {ends[branch], branch};
    branches.push_back(branch);
    all_work += work;
  }
  const double in_turn = all_work + kKernelLatency * static_cast<double>(plan.steps.size());
  const double overlapped = std::max(std::ranges::max(ends), all_work) + kLaunchOfABranchedGraph;
  if (overlapped > (1 - kLeastGain) * in_turn) std::ranges::fill(branches, 0);
  return branches;
}

std::vector<Edge> find_edges(const Plan& plan, const Binding& binding, std::span<const size_t> steps) {
  // Vector clocks: for each branch, how many of its steps have ended once this one has.
  using Clock = std::array<size_t, kMostBranches>;
  std::vector<Clock> clocks(steps.size());
  std::vector<std::vector<ArenaRange>> accesses(steps.size());
  std::array<std::vector<size_t>, kMostBranches> members;
  std::vector<Edge> edges;
  for (size_t to = 0; to < steps.size(); ++to) {
    const uint8_t own = binding.branches[steps[to]];
    Clock& clock = clocks[to];
    if (!members[own].empty()) {
      edges.push_back({members[own].back(), to});
      clock = clocks[members[own].back()];
    }
    accesses[to] = ranges_of(plan, binding, plan.steps[steps[to]]);
    std::vector<size_t> awaited;
    for (size_t b = 0; b < kMostBranches; ++b) {
      size_t count = members[b].size();
      while (count > clock[b] && !conflict(accesses[members[b][count - 1]], accesses[to])) --count;
      if (count > clock[b]) awaited.push_back(members[b][count - 1]);
    }
    std::ranges::sort(awaited, std::greater());
    for (const size_t from : awaited) {
      const uint8_t other = binding.branches[steps[from]];
      if (clock[other] >= clocks[from][other]) continue;
      edges.push_back({from, to, true});
      for (size_t b = 0; b < kMostBranches; ++b) clock[b] = std::max(clock[b], clocks[from][b]);
    }
    members[own].push_back(to);
    ++clock[own];
  }
  return edges;
}

}  // namespace lw::plan
