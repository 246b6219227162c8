// Lengths and positions that a request gives as data. Unlike an index, neither counts from the end when it is negative.
#pragma once

#include "onnx/call.h"
#include "onnx/operators/common.h"

namespace lw::onnx {

// The input at `position`. An element that is negative, or above `most`, fails its request.
Value bounded_input(Builder& b, Call& call, size_t position, const std::optional<Expr>& most = {});

}  // namespace lw::onnx
