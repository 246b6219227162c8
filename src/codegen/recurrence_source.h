// The kernel of recurrent layers, and how its blocks divide the work.
#pragma once

#include "codegen/routine_source.h"

namespace lw::codegen {

// Defines Args.
std::string recurrence_text(const ir::Recurrence& recurrence, DType type);

// `states` is the shape of the initial states.
std::vector<Pass> recurrence_passes(const ir::Recurrence& recurrence, DType type, const Shape& states,
                                    const Machine& machine);

}  // namespace lw::codegen
