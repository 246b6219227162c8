#include "engine/layers.h"

#include <cmath>
#include <numbers>

namespace lw::test {

using ir::Builder;
using ir::Dims;
using ir::Op;
using ir::Value;

Value relu(Builder& b, Value x) { return binary(b, Op::Max, x, fill(b, {}, 0, b.dtype(x))); }

Value gelu(Builder& b, Value x) {
  return elementwise(b, {x},
                     [](Scalars in) { return in[0] * 0.5 * (1.0 + apply(Op::Erf, in[0] / std::numbers::sqrt2)); });
}

Value linear(Builder& b, Value x, int64_t width) {
  const int64_t depth = b.shape(x).back().constant_term();
  const Value product = matmul(b, x, weights(b, {depth, width}, 2 / std::sqrt(depth)));
  return binary(b, Op::Add, product, weights(b, {width}));
}

Value conv(Builder& b, Value x, int64_t filters, const ir::Window& window, int64_t groups) {
  const int64_t channels = b.shape(x)[1].constant_term() / groups;
  const Shape shape{filters, channels, window.sizes[0], window.sizes[1]};
  const Value sums =
      convolution(b, x, weights(b, shape, 2 / std::sqrt(channels * shape[2] * shape[3])), window, groups);
  return binary(b, Op::Add, sums, weights(b, {filters, 1, 1}));
}

ir::Window square(int64_t size, int64_t stride) {
  return {{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}};
}

Value images(Builder& b, int64_t channels) {
  const Dims shape{b.add_size("n"), b.add_size("h"), b.add_size("w"), channels};
  return transpose(b, b.input(kFloat, shape), {0, 3, 1, 2});
}

Value layer_norm(Builder& b, Value x) {
  const std::vector<int> last{b.rank(x) - 1};
  const Value centred = binary(b, Op::Sub, x, mean(b, x, last));
  const Value variance = mean(b, binary(b, Op::Mul, centred, centred), last);
  return elementwise(b, {centred, variance, weights(b, {b.shape(x).back().constant_term()})},
                     [](Scalars in) { return in[0] / apply(Op::Sqrt, in[1] + 1e-5) * in[2]; });
}

Value heads_of(Builder& b, Value x, int64_t features) {
  const Dims shape = b.shape(x);
  return transpose(b, reshape(b, x, {shape[0], shape[1], floor_div(shape[2], features), features}), {0, 2, 1, 3});
}

Value scores_of(Builder& b, Value q, Value k) {
  return binary(b, Op::Mul, matmul(b, q, transpose(b, k, {0, 1, 3, 2})), fill(b, {}, 0.7, kFloat));
}

}  // namespace lw::test
