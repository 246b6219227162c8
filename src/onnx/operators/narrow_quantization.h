// Quantising to 8-bit floats and to integers of 4 and 2 bits, in float32 arithmetic that any card has.
#pragma once

#include "onnx/narrow_value.h"
#include "onnx/operators/table.h"

namespace lw::onnx {

// Each element's bits, in a uint8 of its own.
Value unpacked_codes(Builder& b, const NarrowValue& packed);

// `scale` and `zero` have x's shape. `zero` holds codes, and counts only for integers.
NarrowValue quantize_narrow(Builder& b, Value x, Value scale, Value zero, DType dtype, bool saturates);
Value dequantize_narrow(Builder& b, const NarrowValue& x, Value scale, Value zero, DType dtype);

// A constant matrix with scales in blocks along `axis`, in the form that a GEMM widens in registers. `scale` and `zero`
// have one element for each block. Nothing where that form does not hold it.
std::optional<Value> as_block_weights(Builder& b, const NarrowValue& x, Value scale, std::optional<Value> zero,
                                      int axis, int64_t block);

}  // namespace lw::onnx
