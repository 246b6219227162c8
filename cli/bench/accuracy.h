#pragma once

#include "base/precision.h"
#include "base/tensor.h"
#include "onnx/model.h"

namespace lw::cli {

// The largest error over the largest finite magnitude of `expected`. Infinite where the types or shapes differ, where
// only one has a NaN or an infinity, or where integers differ at all.
double relative_error(const Tensor& actual, const Tensor& expected);

// The float type that holds most of a model's weights, unless `precision` narrows it.
DType working_type(const onnx::Model& model, Precision precision);

// The relative_error that a right result may have.
double tolerance_for(DType working_type, Precision precision);

}  // namespace lw::cli
