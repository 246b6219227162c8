// Which float32 values a plan stores in 16 bits, and how it gives that up for those that overflow.
#pragma once

#include "plan/binding.h"

namespace lw::plan {

// Whether the node is a GEMM that reads float32 operands in 16 bits.
bool multiplies_in_half(const ir::Node& node, Precision precision);

// For each value, whether it may be narrowed where such a GEMM reads or makes it. Angles, coordinates and spectra
// may not. Nor may divisors and what feeds a norm, residual streams included, unless a GEMM reads them in 16 bits
// anyway.
std::vector<bool> choose_narrowed(const ir::Graph& graph, Precision precision);

// Sets Plan::may_overflow, Buffer::may_hide_overflow and Buffer::range_slot.
void mark_overflows(Plan& plan);

// The same plan over the same weights, with the buffers that `status` names in float32. A GEMM that reads one
// widens its other operands first, in each run.
Plan widened(Plan plan, const Status& status);

}  // namespace lw::plan
