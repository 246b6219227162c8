#include "base/relative_error.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lw {

double relative_error(std::span<const double> actual, std::span<const double> expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return kInfinity;
  double error = 0;
  double magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      error = std::max(error, std::abs(actual[i] - expected[i]));
      magnitude = std::max(magnitude, std::abs(expected[i]));
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return kInfinity;
    }
  }
  if (error == 0) return 0;
  return magnitude > 0 ? error / magnitude : kInfinity;
}

}  // namespace lw
