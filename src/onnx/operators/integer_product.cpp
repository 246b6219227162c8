// Tensor cores multiply the stored integers, and the zero points are made up for afterwards:
//   sum (x - a)(w - b) = sum x w - a sum w - b (sum x - a depth)
#include "onnx/operators/integer_product.h"

#include <algorithm>

namespace lw::onnx {
namespace {

void check_types(const Builder& b, const Shifted& x) {
  if (ir::is_byte(b.dtype(x.values)) && b.dtype(x.zero) == b.dtype(x.values)) return;
  fail(ErrorKind::InvalidModel, "an operand is {} and its zero point {}; expected both int8 or both uint8",
       name_of(b.dtype(x.values)), name_of(b.dtype(x.zero)));
}

Value wide(Builder& b, Value x) { return ir::cast(b, x, DType::Int32); }

// The one value of all its elements, if it is known.
std::optional<int64_t> uniform_value(const Builder& b, Value x) {
  const std::optional<Dims> known = b.known_integers(b[x].is_view() ? b[x].operands[0] : x);
  if (!known || known->empty() || std::ranges::count(*known, known->front()) != std::ssize(*known)) return std::nullopt;
  return known->front().constant();
}

// Stands for the same numbers, in int8.
Shifted as_signed(Builder& b, const Shifted& x) {
  if (b.dtype(x.values) == DType::Int8) return x;
  const auto lowered = [](Scalars in) { return cast(cast(in[0], DType::Int32) - 128.0, DType::Int8); };
  const bool is_centred = uniform_value(b, x.zero) == 128;
  return {ir::elementwise(b, {x.values}, lowered),
          is_centred ? ir::fill(b, {}, 0, DType::Int8) : ir::elementwise(b, {x.zero}, lowered)};
}

struct RawSums {
  Value products;
  std::function<Value()> of_x;  // these broadcast to the products
  std::function<Value()> of_weights;
  Expr depth;
};

Value corrected(Builder& b, const RawSums& sums, Value x_zero, Value weight_zero) {
  Value result = sums.products;
  if (uniform_value(b, x_zero) != 0) {
    result = ir::binary(b, Op::Sub, result, ir::binary(b, Op::Mul, wide(b, x_zero), sums.of_weights()));
  }
  if (uniform_value(b, weight_zero) == 0) return result;
  return ir::elementwise(b, {result, wide(b, weight_zero), sums.of_x(), wide(b, x_zero)}, [&](Scalars in) {
    return in[0] - in[1] * (in[2] - in[3] * cast(in[0].builder->index(sums.depth), DType::Int32));
  });
}

bool varies_along(const Builder& b, Value zero, int axis_from_end) {
  return b.rank(zero) >= axis_from_end && b.shape(zero)[b.rank(zero) - axis_from_end] != 1;
}

std::optional<Value> multiply_matrices(Builder& b, const Shifted& x, const Shifted& weights) {
  if (b.rank(x.values) < 2 || b.rank(weights.values) < 2) return std::nullopt;
  if (varies_along(b, x.zero, 1) || varies_along(b, weights.zero, 2)) return std::nullopt;
  const auto total = [&](Value matrices, int axis_from_end) {
    return ir::reduce(b, Op::Add, wide(b, matrices), {b.rank(matrices) - axis_from_end});
  };
  const RawSums sums{ir::matmul(b, x.values, weights.values, ir::Sums::Int32), [&] { return total(x.values, 1); },
                     [&] { return total(weights.values, 2); }, b.shape(x.values).back()};
  return corrected(b, sums, x.zero, weights.zero);
}

std::optional<Value> convolve_images(Builder& b, const Shifted& x, const Shifted& weights, Convolution convolution) {
  const Dims filters = b.shape(weights.values);
  const auto rank = static_cast<int>(filters.size());
  const Expr zeros = ir::product(b.shape(weights.zero));
  if (b.rank(x.zero) != 0 || (zeros != 1 && (b.rank(weights.zero) != rank || b.shape(weights.zero)[0] != zeros)))
    return std::nullopt;

  ir::Window& window = convolution.window;
  Value images = x.values;
  if (const std::optional<int64_t> zero = uniform_value(b, x.zero)) {
    window.padding = *zero;
  } else {
    images = ir::pad(b, images, joined({{0, 0}, window.pads_before}), joined({{0, 0}, window.pads_after}), x.zero);
    window.pads_before = window.pads_after = Dims(window.sizes.size());
  }
  const auto by = [&](Value w) { return ir::convolution(b, images, w, window, convolution.groups, ir::Sums::Int32); };
  const auto by_channel = [&](Value x) { return ir::reshape(b, x, with(Dims(rank - 1, 1), 0, b.shape(x)[0])); };
  const Value products = by(weights.values);
  const auto of_x = [&] {
    const Value of_groups = by(ir::fill(b, with(filters, 0, convolution.groups), 1, DType::Int8));
    return b.map(b.shape(products), [&](MapBuilder& m, const Dims& index) {
      return m.load(of_groups, with(index, 1, floor_div(index[1], floor_div(filters[0], convolution.groups))));
    });
  };
  const auto of_weights = [&] {
    return by_channel(ir::reduce(b, Op::Add, wide(b, weights.values), axis_range(1, rank)));
  };
  return corrected(b, {products, of_x, of_weights, ir::product(part(filters, 1))}, x.zero,
                   zeros == 1 ? as_scalar(b, weights.zero, "a zero point") : by_channel(weights.zero));
}

}  // namespace

Value integer_product(Builder& b, const Shifted& x, const Shifted& weights,
                      const std::optional<Convolution>& convolution) {
  const auto centred = [&](const Shifted& operand) {
    check_types(b, operand);
    const Value zero = stretch(b, operand.zero, b.shape(operand.values), "a zero point");
    return ir::binary(b, Op::Sub, wide(b, operand.values), wide(b, zero));
  };
  const Value left = centred(x);
  const Value right = centred(weights);
  const Shifted signed_weights = as_signed(b, weights);
  const std::optional<Value> product =
      convolution ? convolve_images(b, x, signed_weights, *convolution) : multiply_matrices(b, x, signed_weights);
  if (product) return *product;
  return convolution ? ir::convolution(b, left, right, convolution->window, convolution->groups)
                     : ir::matmul(b, left, right);
}

}  // namespace lw::onnx
