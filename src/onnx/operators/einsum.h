#pragma once

#include "onnx/operators/common.h"

namespace lw::onnx {

// NumPy's einsum, as one matmul for each operand after the first.
Value einsum(Builder& b, std::string_view equation, const std::vector<Value>& operands);

}  // namespace lw::onnx
