// Making and comparing host tensors.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <laneway/laneway.hpp>
#include <vector>

#include "base/relative_error.h"

namespace laneway::test {

using lw::relative_error;

template <typename T>
Tensor tensor_of(const Shape& shape, const std::vector<T>& elements) {
  Tensor tensor = Tensor::allocate(dtype_of<T>(), shape);
  if (tensor.values<T>().size() != elements.size()) throw std::invalid_argument("the elements do not fill the shape");
  std::ranges::copy(elements, tensor.values<T>().begin());
  return tensor;
}

// Float32, uniform in [-scale, scale), and the same for a seed on every platform.
Tensor random_floats(const Shape& shape, uint32_t seed, float scale = 1);

// Int64, uniform in [0, limit).
Tensor random_indices(const Shape& shape, uint32_t seed, int64_t limit);

std::vector<double> to_doubles(const Tensor& tensor);

// Whether the types and shapes are equal and the relative error is at most `tolerance`.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance);

// is_close for each tensor of `expected` and the one of its name in `actual`.
testing::AssertionResult is_close(const Tensors& actual, const Tensors& expected, double tolerance);

}  // namespace laneway::test
