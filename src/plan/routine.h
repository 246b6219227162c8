// What the planner and the kernels of routines agree on.
#pragma once

#include "plan/plan.h"

namespace lw::plan {

// A row is sorted in tiles of at most this many elements, which are then merged through scratch memory.
constexpr int64_t kSortTile = 2048;

// A long list of boxes is suppressed in stretches of this many, where `suppresses_in_stretches` is 1.
constexpr int64_t kSuppressStretch = 2048;
ir::Expr suppresses_in_stretches(const Routine& suppress);

// Whether a sort takes a byte of the keys at a time instead. That costs a dozen launches, however little is kept.
ir::Expr sorts_by_radix(const Routine& sort);

// All but its buffers.
Routine routine_of(const ir::Graph& graph, const ir::Node& node);

// `type` is that of the first operand.
Buffer scratch_for(const Routine& routine, DType type);

// Such as "sort_descending" or "scatter_add".
std::string name_of(const Routine& routine);

}  // namespace lw::plan
