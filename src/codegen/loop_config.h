// How threads divide the work of a fused map, reduction or scan.
#pragma once

#include "plan/plan.h"

namespace lw::codegen {

// One thread takes a row this short, such as a window, in a loop that is unrolled.
constexpr int64_t kShortRow = 64;

// A thread works on `count` neighbours along one of the kernel's two variables, with vector loads where they fit.
struct Lanes {
  int variable = plan::kColumn;
  int count = 1;

  bool operator==(const Lanes&) const = default;
};

// A block has `threads` along each of `rows` rows; see Team in kernels/reduce/team.cuh. A map is one row, unless it is
// tiled as a transposition.
struct LoopConfig {
  Lanes lanes;
  int threads = 1;
  int rows = 128;
  bool adjacent = true;
  bool keeps_columns = false;  // a row stays in registers, so that it is read once
  bool has_slices = false;     // several blocks may share a row
  int unroll = 1;              // of a map: a thread loads for so many runs of lanes before it stores
  int strip = 1;               // neighbouring windows that a thread takes, as one element of a map

  std::string name() const;
  bool operator==(const LoopConfig&) const = default;
};

// By rule of thumb. Where the rows' length is free, there is a second for long ones.
std::vector<LoopConfig> first_loop_configs(const plan::Plan& plan, const plan::Kernel& kernel);

// Which of those suits rows of this length.
size_t first_loop_choice(std::span<const LoopConfig> configs, int64_t columns);

// Those, and others that are worth timing.
std::vector<LoopConfig> loop_configs(const plan::Plan& plan, const plan::Kernel& kernel);

}  // namespace lw::codegen
