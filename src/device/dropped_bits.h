#pragma once

#include "plan/weights.h"

namespace lw {

// What rounding takes from a float32 tensor: 1 bit an element for packed TF32, 13 for TF32 and float16, and 16 for
// bfloat16. Where it takes nothing, nothing is kept.
class DroppedBits {
 public:
  DroppedBits(const Tensor& exact, plan::Rounding rounding);

  size_t bytes() const;

  // Turns the rounded values, as float32, into the exact ones. They may be unaligned.
  void put_back(std::byte* elements) const;

 private:
  // Of consecutive elements, for one thread.
  struct Share {
    std::vector<uint32_t> differences;                    // between bit patterns, packed
    std::vector<std::pair<uint32_t, uint32_t>> outliers;  // the position and the exact bits, where they differ by more
  };

  template <float (*kRound)(float), uint32_t kWidth>
  void compare(const std::byte* exact);

  size_t count_;
  uint32_t width_ = 0;
  std::vector<Share> shares_;
};

// The float32 values that a rounded weight stands for.
Tensor values_of(const Tensor& weight, plan::Rounding rounding);

}  // namespace lw
