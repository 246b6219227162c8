// How a fused kernel walks memory, and the forms of it that walk better.
#pragma once

#include "plan/plan.h"

namespace lw::plan {

// Whether the largest tensor that is read lies closer together along a row than across rows.
bool has_contiguous_rows(const Plan& plan, const Kernel& kernel);

// Whether that tensor has neighbouring columns side by side, if only a few at a time.
bool has_adjacent_columns(const Plan& plan, const Kernel& kernel);

// The sizes of the axes that the columns stand for in that tensor, outermost first.
ir::Dims column_axes(const Plan& plan, const Kernel& kernel);

// Those that the rows stand for, as far as any of its formulas tells them apart.
ir::Dims row_axes(const Kernel& kernel);

// A reduction may take its columns in any order. This takes them as they lie.
Kernel in_memory_order(const Plan& plan, Kernel kernel);

// For a map that reads across what it writes: the same map as a matrix, which is read down its columns and written
// along its rows.
std::optional<Kernel> as_transposition(const Plan& plan, const Kernel& map);

// The kernel for these sizes alone, but for those that count a batch's rows.
Kernel specialised(const Plan& plan, const Kernel& kernel, std::span<const int64_t> sizes);

// Room for the results of slices, where rows may be so long that blocks have to share them.
std::optional<Buffer> partials_for(const Plan& plan, const Kernel& kernel);

// How many slices of each row that has room for.
int64_t most_slices(const Plan& plan, const Kernel& kernel, std::span<const int64_t> sizes);

}  // namespace lw::plan
