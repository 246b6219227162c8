// A model's own inputs and outputs, where only ONNX Runtime has their types.
#pragma once

#include "segments/context.h"
#include "segments/value.h"

namespace lw::segments {

// Only its type, unless `given` is not null.
Value foreign_input(const Context& context, const TensorInfo& declared, const Tensor* given);

// Replaces ONNX Runtime's value by a tensor that a caller may keep.
void take_from_ort(const Context& context, Value& value);

}  // namespace lw::segments
