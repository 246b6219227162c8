// TF32 is a float32 whose low 13 bits tensor cores ignore.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace lw {

// The nearest value in TF32, with ties away from zero. A finite value stays finite.
inline float round_to_tf32(float value) {
  constexpr uint32_t kSign = 0x80000000U;
  constexpr uint32_t kInfinity = 0x7F800000U;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSign;
  if (magnitude >= kInfinity) return std::bit_cast<float>(magnitude == kInfinity ? bits : 0x7FC00000U);
  return std::bit_cast<float>((bits & kSign) | (std::min(magnitude + 0x1000U, kInfinity - 1) & ~0x1FFFU));
}

// The same to a tensor core, whether it truncates or rounds, with half of what rounding took in the low 12 bits. From
// that, unpacking gives the float32 back but for its last bit.
inline float pack_tf32(float value) {
  const auto rounded = std::bit_cast<uint32_t>(round_to_tf32(value));
  const auto residue = static_cast<int32_t>(std::bit_cast<uint32_t>(value) - rounded);
  const auto halved = static_cast<uint32_t>(std::clamp(residue >> 1, -2048, 2047));
  return std::bit_cast<float>(rounded | (halved & 0xFFFU));
}

// As `unpacked` in kernels/hardware.cuh.
inline float unpack_tf32(float packed) {
  const auto bits = std::bit_cast<uint32_t>(packed);
  return std::bit_cast<float>((bits & ~0x1FFFU) + static_cast<uint32_t>(static_cast<int32_t>(bits << 20U) >> 19));
}

}  // namespace lw
