// What gathering and scattering share.
#pragma once

#include "onnx/operators/table.h"

namespace lw::onnx {

// Input 1, which must hold signed integers.
Value indices_input(const Builder& b, Call& call);

// Indices of `shape` choose along `axis` of the data, and stand at their own position on its other axes.
void require_indices_within(Builder& b, const Dims& shape, const Dims& data_shape, int axis);

}  // namespace lw::onnx
