#include "cli/bench/accuracy.h"

#include <cstring>
#include <limits>

#include "base/relative_error.h"

namespace lw::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) return kInfinity;
  if (actual.bytes() == 0 || std::memcmp(actual.data, expected.data, actual.bytes()) == 0) return 0;
  if (!is_float(expected.dtype)) return kInfinity;
  return lw::relative_error(to_doubles(actual), to_doubles(expected));
}

DType working_type(const onnx::Model& model, Precision precision) {
  const DType type = onnx::weight_type(model);
  if (type == DType::Float32 && precision == Precision::Fp16) return DType::Float16;
  if (type == DType::Float32 && precision == Precision::Bf16) return DType::BFloat16;
  return type;
}

double tolerance_for(DType working_type, Precision precision) {
  if (working_type == DType::BFloat16) return 1e-1;
  if (working_type == DType::Float16) return 3e-2;
  return precision == Precision::Fp32 ? 1e-4 : 1e-2;
}

}  // namespace lw::cli
