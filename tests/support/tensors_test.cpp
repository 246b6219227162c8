#include "support/tensors.h"

#include <limits>

namespace laneway::test {
namespace {

TEST(IsClose, MeasuresTheErrorAgainstTheLargestMagnitude) {
  const Tensor expected = tensor_of<float>({2}, {1, -100});
  EXPECT_TRUE(is_close(tensor_of<float>({2}, {1.5F, -100}), expected, 0.01));
  EXPECT_FALSE(is_close(tensor_of<float>({2}, {2.5F, -100}), expected, 0.01));
  EXPECT_FALSE(is_close(expected, tensor_of<float>({2}, {0, 0}), 1e6));
}

TEST(IsClose, RefusesAnotherTypeOrShapeOrAStrayNan) {
  const Tensor expected = tensor_of<float>({2}, {1, 2});
  const Tensor with_nan = tensor_of<float>({2}, {1, std::numeric_limits<float>::quiet_NaN()});
  EXPECT_FALSE(is_close(tensor_of<double>({2}, {1, 2}), expected, 1));
  EXPECT_FALSE(is_close(tensor_of<float>({1, 2}, {1, 2}), expected, 1));
  EXPECT_FALSE(is_close(with_nan, expected, 1));
  EXPECT_FALSE(is_close(expected, with_nan, 1));
  EXPECT_TRUE(is_close(with_nan, with_nan, 0));
}

}  // namespace
}  // namespace laneway::test
