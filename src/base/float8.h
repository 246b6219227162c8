// The codes of E4M3: a sign, four bits of exponent and three of fraction, with one NaN of each sign and no infinity.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace lw {

// To the nearest, with ties to even. It saturates.
inline uint8_t to_float8(float x) {
  if (std::isnan(x)) return 0x7F;
  const float magnitude = std::min(std::abs(x), 448.0F);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  const uint32_t code = magnitude < 0x1p-6F ? static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p9F))
                                            : ((bits + 0x7FFFF + (bits >> 20U & 1U)) >> 20U) - (120U << 3U);
  return static_cast<uint8_t>(code | (std::signbit(x) ? 0x80U : 0));
}

inline float from_float8(uint8_t code) {
  const uint32_t bits = code & 0x7FU;
  const float magnitude =
      bits < 8 ? static_cast<float>(bits) * 0x1p-9F : std::bit_cast<float>((bits + (120U << 3U)) << 20U);
  return bits == 0x7F ? NAN : code == bits ? magnitude : -magnitude;
}

}  // namespace lw
