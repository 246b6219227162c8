#pragma once

#include "plan/plan.h"

namespace lw::plan {

// Moves a map into the kernel that next reads all of its result row by row, which then stores both. So a residual sum
// is stored beside its norm.
void store_maps_beside_rows(Plan& plan);

// Moves a map that only narrows such a kernel's result, or quantises a GEMM's, into that kernel. So a norm is stored
// beside its quantised form, and a convolution in the scales of all its readers.
void narrow_beside_results(Plan& plan);

// In a GEMM of this many rows, each block is better off computing them than waiting for another kernel.
constexpr int64_t kMostRowsOfAPrologue = 2;

// Gives each such GEMM the kernel before it, if that makes its rows and nothing else, as a decoder's norms do. It stays
// a step of its own, for more rows. A scatter with atomics likewise gets the map that makes its updates.
void find_prologues(Plan& plan);

}  // namespace lw::plan
