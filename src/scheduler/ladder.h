// The sizes that batches are rounded to: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. Each needs its own tuning and graphs.
#pragma once

#include <bit>
#include <cstdint>

namespace lw {

// `rows` is at least 1.
constexpr int64_t rung_at_or_below(int64_t rows) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return rows >= power + power / 2 ? power + power / 2 : power;
}

constexpr int64_t rung_at_or_above(int64_t rows) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  if (rows == power) return rows;
  return rows <= power + power / 2 ? power + power / 2 : 2 * power;
}

}  // namespace lw
