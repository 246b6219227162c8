// Between real numbers and the integers that stand for them.
#pragma once

#include "onnx/call.h"
#include "onnx/operators/integer_product.h"

namespace lw::onnx {

// Stands for (values - zero) * scale.
struct Quantized {
  Shifted steps;
  Value scale;
};

// A scale or zero point, shaped to broadcast with a tensor of `rank`: a vector lies along `axis`. Where the tensor has
// no such axis, there must be one element.
Value along_axis(Builder& b, Value parameter, int rank, std::optional<int64_t> axis);

// One for each element of `shape`, from one for each block along `axis`.
Value by_blocks(Builder& b, Value parameter, const Dims& shape, int axis, int64_t block);

// The input at `position` with the zero point, which may be left out, at `zero_position`.
Shifted shifted_input(Builder& b, Call& call, size_t position, size_t zero_position, std::optional<int64_t> axis = {});

// The input at `position`, followed by its scale and its zero point.
Quantized quantized_input(Builder& b, Call& call, size_t position, std::optional<int64_t> axis = {});

// To float32.
Value dequantize(Builder& b, const Quantized& x);

// Rounds x / scale to even, adds `zero`, and saturates in its type.
Value quantize(Builder& b, Value x, Value scale, Value zero);

// With the scale at `position` and the zero point after it. Without a zero point, the result is of `dtype`.
Value quantize_output(Builder& b, Call& call, Value x, size_t position, DType dtype);

// To uint8, over the range of x and 0.
Quantized quantize_dynamically(Builder& b, Value x);

// sums * x_scale * weight_scale, in float32.
Value scale_sums(Builder& b, Value sums, Value x_scale, Value weight_scale);

// Applies `compute`, which works on [n, c, spatial...], to an x that the attribute channels_last may say is not.
Value with_channels_first(Builder& b, Call& call, Value x, const std::function<Value(Value)>& compute);

}  // namespace lw::onnx
