// Products of tensors that have just been dequantised, which is how the QDQ format writes an integer product.
#pragma once

#include "onnx/operators/integer_product.h"

namespace lw::onnx {

// ir::matmul or, with `convolution`, ir::convolution. It multiplies the 8-bit integers or FP8 behind both operands
// where it finds them, and the weights' are constant.
Value real_product(Builder& b, Value x, Value weights, const std::optional<Convolution>& convolution = {});

}  // namespace lw::onnx
