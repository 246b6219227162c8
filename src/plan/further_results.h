#pragma once

#include "plan/plan.h"

namespace lw::plan {

// Moves a map into the kernel that next reads all of its result row by row, which then stores both. So a residual sum
// is stored beside its norm.
void store_maps_beside_rows(Plan& plan);

// Moves a map that only narrows such a kernel's result into that kernel. So a norm is stored beside its quantised form.
void narrow_beside_rows(Plan& plan);

}  // namespace lw::plan
