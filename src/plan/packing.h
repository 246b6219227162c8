// A second plan, for batches whose requests differ in length.
#pragma once

#include "plan/binding.h"

namespace lw::plan {

// Gives `plan` its packed plan, if `graph`, which it was made from before any stacking, can have one.
void add_packed_plan(Plan& plan, const ir::Graph& graph);

// Whether the packed plan serves a request of these sizes.
bool can_pack(const Plan& plan, const Sizes& sizes);

struct PackedBatch {
  Sizes sizes;                 // rounded up, so that few recur
  std::vector<Tensor> tables;  // the packed plan's last inputs
};

// There is at least one sequence, and none is empty.
PackedBatch pack(std::span<const int64_t> lengths);

}  // namespace lw::plan
