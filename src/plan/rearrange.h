// Most weights are only transposed, joined, padded or narrowed, which takes a fraction of the interpreter's time.
#pragma once

#include "plan/interpreter.h"

namespace lw::plan {

// Whether a kernel of constants does no more than that.
bool only_rearranges(const Plan& plan, const Kernel& kernel);

// Gives what `interpret` would.
void rearrange(const Plan& plan, const Kernel& kernel, std::span<void* const> buffers);

}  // namespace lw::plan
