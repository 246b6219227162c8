// The kernel of recurrent layers, and how its blocks divide the work.
#pragma once

#include "codegen/routine_source.h"

namespace lw::codegen {

// Defines Args.
std::string recurrence_text(const ir::Recurrence& recurrence, DType type);

std::vector<Pass> recurrence_passes(const ir::Recurrence& recurrence, DType type, const Shape& result,
                                    const Machine& machine);

}  // namespace lw::codegen
