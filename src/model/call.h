// A model as a pipeline's stage.
#pragma once

#include "model/compiled_model.h"

namespace lw::model {

// Whether a tensor of this shape, where -1 is any size, may be one of the declared type.
bool may_be(DType dtype, const Shape& shape, const TensorInfo& declared);

// The shapes that a call gives for these inputs, which need no data, where its callee is one plan for them. Throws
// InvalidInput where they do not fit.
std::optional<std::vector<Shape>> planned_shapes(const Call& call, std::vector<Tensor> inputs);

}  // namespace lw::model
