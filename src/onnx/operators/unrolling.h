#pragma once

#include "onnx/operators/common.h"

namespace lw::onnx {

// The length of a sequence that is lowered step by step. Each step is a few kernels.
inline int64_t unrolled_steps(const Expr& length) {
  constexpr int64_t kMostSteps = 128;
  const int64_t steps = length.constant().value_or(0);
  if (steps < 1 || steps > kMostSteps) {
    fail(ErrorKind::Unsupported, "its sequence must have a fixed length of 1 to {}", kMostSteps);
  }
  return steps;
}

}  // namespace lw::onnx
