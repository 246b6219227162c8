// Pooling and depthwise convolution, where neighbouring results read the same elements.
#pragma once

#include "plan/plan.h"

namespace lw::plan {

// The innermost axes of a reduction's rows. Its windows slide along `width`.
struct WindowGrid {
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;

  // Of the map that in_strips gives.
  ir::Expr strips(const Kernel& reduction, int length) const;
};

// Nothing unless the kernel has one short reduction, and a row reads some of what its neighbour does.
std::optional<WindowGrid> find_windows(const Kernel& kernel);

// The same results from a map that stores `length` neighbours at once, and loads what they share once. Each is reduced
// in the order of its columns. A line's last strip may overlap the one before.
Kernel in_strips(const Kernel& reduction, const WindowGrid& grid, int length);

}  // namespace lw::plan
