#include "support/tensors.h"

#include <random>

#include "base/tensor.h"

namespace laneway::test {
namespace {

lw::Tensor view_of(const Tensor& tensor) {
  return {static_cast<lw::DType>(tensor.dtype()), tensor.shape(), tensor.data(), nullptr};
}

}  // namespace

Tensor random_floats(const Shape& shape, uint32_t seed, float scale) {
  Tensor tensor = Tensor::allocate(DType::Float32, shape);
  std::mt19937 bits(seed);
  for (float& value : tensor.values<float>()) value = (static_cast<float>(bits() >> 8U) * 0x1p-23F - 1) * scale;
  return tensor;
}

Tensor random_indices(const Shape& shape, uint32_t seed, int64_t limit) {
  Tensor tensor = Tensor::allocate(DType::Int64, shape);
  std::mt19937 bits(seed);
  for (int64_t& value : tensor.values<int64_t>()) value = static_cast<int64_t>(bits()) % limit;
  return tensor;
}

std::vector<double> to_doubles(const Tensor& tensor) { return lw::to_doubles(view_of(tensor)); }

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "expected " << lw::format_type(view_of(expected)) << ", got "
                                       << lw::format_type(view_of(actual));
  }
  const double error = relative_error(to_doubles(actual), to_doubles(expected));
  return testing::AssertionResult(error <= tolerance) << "the relative error is " << error << ", against " << tolerance;
}

testing::AssertionResult is_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  if (expected.size() == 0) return testing::AssertionFailure() << "there is nothing to compare";
  for (const auto& [name, tensor] : expected) {
    if (auto result = is_close(actual[name], tensor, tolerance); !result) return result << ", in " << name;
  }
  return testing::AssertionSuccess();
}

}  // namespace laneway::test
