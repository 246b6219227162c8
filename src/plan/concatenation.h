// Lets the steps that make a concatenation's parts store them in its buffer.
#pragma once

#include "plan/layout.h"
#include "plan/plan.h"

namespace lw::plan {

// A map whose output is rows of `cuts.back()` elements, with another formula from each cut on. The first cut is 0.
struct Concatenation {
  BufferId buffer = 0;
  ir::Expr rows;
  ir::Dims cuts;
};

// `body` is over the axes of `shape`, which `buffer` holds in `order`.
std::optional<Concatenation> as_concatenation(const ir::Body& body, BufferId buffer, const ir::Dims& shape,
                                              const AxisOrder& order);

// The map is left with the parts that cannot lie there, or removed.
void store_parts_in_place(Plan& plan, const Concatenation& concatenation);

}  // namespace lw::plan
