#pragma once

#include "ir/builder.h"

namespace lw::onnx {

// The types of under 8 bits and the 8-bit floats that QuantizeLinear and DequantizeLinear take.
constexpr bool is_narrow(DType type) {
  return (type >= DType::Float8E4M3FN && type <= DType::Int4) || type == DType::UInt2 || type == DType::Int2;
}

// A tensor of such a type, which the IR lacks. Only those two operators read it, and it never leaves its stage.
struct NarrowValue {
  DType dtype = DType::Int4;
  ir::Dims shape;
  ir::Value value = 0;
  bool is_packed = false;  // codes in uint8, as a file stores them. Otherwise it is the numbers, in float32
};

}  // namespace lw::onnx
