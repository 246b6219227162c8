// Products of 8-bit integers. Every quantised operator multiplies through this one function.
#pragma once

#include "onnx/operators/common.h"

namespace lw::onnx {

// Stands for values - zero. `zero` has the type of `values`, and broadcasts to its shape.
struct Shifted {
  Value values;
  Value zero;
};

struct Convolution {
  ir::Window window;
  int64_t groups = 1;
};

// The exact int32 result of ir::matmul or, with `convolution`, of ir::convolution. Padding stands for 0.
Value integer_product(Builder& b, const Shifted& x, const Shifted& weights,
                      const std::optional<Convolution>& convolution = {});

}  // namespace lw::onnx
