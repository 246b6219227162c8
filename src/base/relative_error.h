#pragma once

#include <span>

namespace lw {

// The largest error over the largest finite magnitude of `expected`. It is infinite where the lengths differ, or where
// a NaN or an infinity is on one side only.
double relative_error(std::span<const double> actual, std::span<const double> expected);

}  // namespace lw
