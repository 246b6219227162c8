#pragma once

#include <bit>
#include <cstdint>

namespace lw {

// IEEE binary16. Conversions round to nearest, ties to even.
struct Half {
  static constexpr float kLargest = 65504.0F;
  static constexpr float kLeastNormal = 0x1p-14F;
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7FFFFFFFU;
    uint32_t narrow = 0;
    if (magnitude > 0x7F800000U) {
      narrow = 0x7E00;
    } else if (magnitude >= 0x47800000U) {
      narrow = 0x7C00;
    } else if (magnitude < 0x38800000U) {
      // A float near 0.5 has the spacing of the subnormals, so the addition does the rounding.
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    } else {
      narrow = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<uint16_t>(narrow | ((word >> 16U) & 0x8000U));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7FFFU;
    float value = 0;
    if (magnitude < 0x400U) {
      value = static_cast<float>(magnitude) * 0x1p-24F;
    } else {
      value = std::bit_cast<float>((magnitude << 13U) + (magnitude >= 0x7C00U ? 0x70000000U : 0x38000000U));
    }
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

// bfloat16: the upper half of a float.
struct BHalf {
  static constexpr float kLargest = 0x1.FEp127F;
  uint16_t bits = 0;

  BHalf() = default;
  explicit BHalf(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0U : (word + 0x7FFFU + ((word >> 16U) & 1U)) >> 16U);
  }

  explicit operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }
};

}  // namespace lw
