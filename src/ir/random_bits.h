// SplitMix64 as a formula, on uint64 scalars.
#pragma once

#include "ir/body_builder.h"

namespace lw::ir {

inline Scalar word_like(Scalar x, uint64_t value) {
  return x.builder->constant(Number{static_cast<int64_t>(value)}, DType::UInt64);
}

// The `position`th number of the sequence that starts from `state`.
inline Scalar split_mix(Scalar state, Scalar position) {
  const auto fold = [](Scalar x, uint64_t shift) {
    return apply(Op::Xor, x, apply(Op::ShiftRight, x, word_like(x, shift)));
  };
  Scalar x = (state + position) * word_like(state, 0x9E3779B97F4A7C15U);
  x = fold(x, 30) * word_like(x, 0xBF58476D1CE4E5B9U);
  x = fold(x, 27) * word_like(x, 0x94D049BB133111EBU);
  return fold(x, 31);
}

}  // namespace lw::ir
