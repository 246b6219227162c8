// Most weights are only transposed, joined, padded or narrowed, which takes a fraction of the interpreter's time.
#pragma once

#include <cmath>

#include "plan/interpreter.h"

namespace lw::plan {

// Whether a kernel of constants does no more than that.
bool only_rearranges(const Plan& plan, const Kernel& kernel);

// Gives what `interpret` would.
void rearrange(const Plan& plan, const Kernel& kernel, std::span<void* const> buffers);

// Elements that lie a stride apart in a kernel's source, and next to each other in its output.
struct Move {
  int64_t from = 0;
  int64_t stride = 1;
  int64_t to = 0;
  int64_t length = 0;
};

// All that such a kernel copies from one of the buffers that it reads.
std::vector<Move> moves_from(const Kernel& kernel, BufferId source);

// A finite value beyond the range of a 16-bit type becomes its largest.
template <typename Narrow>
float saturated(float value) {
  return std::abs(value) > Narrow::kLargest && std::isfinite(value) ? std::copysign(Narrow::kLargest, value) : value;
}

}  // namespace lw::plan
