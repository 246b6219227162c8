#pragma once

#include "base/precision.h"
#include "base/tensor.h"
#include "onnx/model.h"

namespace lw::cli {

// The largest error over the largest finite magnitude of `expected`. Infinite where the types or shapes differ, where
// only one has a NaN or an infinity, or where integers differ at all.
double relative_error(const Tensor& actual, const Tensor& expected);

enum class Metric : uint8_t {
  Values,  // relative_error
  Cosine,  // one less the cosine
  Rows,    // the share of the rows on both sides, along the last axis, that have no partner; rows of zeros are padding
};

// Reads --compare.
Metric parse_metric(const std::string& name);

double error_by(Metric metric, const Tensor& actual, const Tensor& expected);

// The float type that holds most of a model's weights, unless `precision` narrows it.
DType working_type(const onnx::Model& model, Precision precision);

// The error that a right result may have.
double tolerance_for(Metric metric, DType working_type, Precision precision);

}  // namespace lw::cli
