// Which steps of a plan may run side by side.
#pragma once

#include "plan/binding.h"

namespace lw::plan {

constexpr size_t kMostBranches = 8;

// For each step, in microseconds on an H100, roughly. `bytes` are those of the buffers.
std::vector<double> estimate_work(const Plan& plan, const Sizes& sizes, std::span<const size_t> bytes);

// A branch for each step: the steps of one branch run in the plan's order, beside those of the others. All are on
// branch 0 unless that is estimated to be clearly slower.
std::vector<uint8_t> assign_branches(const Plan& plan, std::span<const double> work_by_step);

// Between positions in a list of steps.
struct Edge {
  size_t from = 0;
  size_t to = 0;
  bool joins_branches = false;
};

// The order that `steps`, which ascend, must keep: that of each branch, and that of any two which touch the same part
// of the arena, unless both only read it. No edge between branches follows from others.
std::vector<Edge> find_edges(const Plan& plan, const Binding& binding, std::span<const size_t> steps);

}  // namespace lw::plan
