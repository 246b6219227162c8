// A second plan, for batches whose requests differ in length.
#pragma once

#include "plan/binding.h"

namespace lw::plan {

// Gives `plan` its packed plan, if `graph`, which it was made from before any stacking, can have one.
void add_packed_plan(Plan& plan, const ir::Graph& graph);

// Whether its packed plan serves a request of these sizes.
bool can_pack(const Plan& plan, const Sizes& sizes);

// For both, there is at least one sequence, and none is empty. The sizes are rounded up, so that few recur.
Sizes packed_sizes(const passes::PackingTerms& terms, std::span<const int64_t> lengths);

// The packed plan's last inputs, for the packed sizes of those lengths.
std::vector<Tensor> packing_tables(const passes::PackingTerms& terms, std::span<const int64_t> lengths,
                                   const Sizes& sizes);

}  // namespace lw::plan
