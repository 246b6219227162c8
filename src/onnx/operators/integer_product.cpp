// Tensor cores multiply the stored integers, and the zero points are made up for afterwards:
//   sum (x - a)(w - b) = sum x w - a sum (w - b) - b sum x
// A convolution's sums are over the taps inside the image, so its padding is plain zeros, which is all that TMA has.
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

Value less_product(Builder& b, Value sums, Value zero, Value factor) {
  return ir::binary(b, Op::Sub, sums, ir::binary(b, Op::Mul, wide(b, zero), factor));
}

Value centred(Builder& b, const Shifted& x) {
  check_types(b, x);
  return ir::binary(b, Op::Sub, wide(b, x.values), wide(b, stretch(b, x.zero, b.shape(x.values), "a zero point")));
}

bool varies_along(const Builder& b, Value zero, int axis_from_end) {
  return b.rank(zero) >= axis_from_end && b.shape(zero)[b.rank(zero) - axis_from_end] != 1;
}

std::optional<Value> multiply_matrices(Builder& b, const Shifted& x, const Shifted& weights) {
  if (b.rank(x.values) < 2 || b.rank(weights.values) < 2) return std::nullopt;
  if (varies_along(b, x.zero, 1) || varies_along(b, weights.zero, 2)) return std::nullopt;
  const auto total = [&](Value matrices, int axis_from_end) {
    return ir::reduce(b, Op::Add, matrices, {b.rank(matrices) - axis_from_end});
  };
  Value sums = ir::matmul(b, x.values, weights.values, ir::Sums::Int32);
  if (uniform_value(b, x.zero) != 0) sums = less_product(b, sums, x.zero, total(centred(b, weights), 2));
  return uniform_value(b, weights.zero) == 0 ? sums : less_product(b, sums, weights.zero, total(wide(b, x.values), 1));
}

// How many of a window's first and last taps lie in the padding, along one axis.
class Border {
 public:
  Border(const ir::Window& window, size_t axis, Expr length)
      : taps_(window.sizes[axis]),
        stride_(window.strides[axis]),
        dilation_(window.dilations[axis]),
        pad_(window.pads_before[axis]),
        length_(std::move(length)),
        most_first_(most_in(pad_)),
        most_last_(most_in(window.pads_after[axis])) {}

  int64_t kinds() const { return (most_first_ + 1) * (most_last_ + 1); }

  Expr kind_at(const Expr& place) const {
    const Expr start = place * stride_ - pad_;
    const auto taps_in = [&](const Expr& overhang, int64_t most) {
      return min(ceil_div(max(overhang, 0), dilation_), most);
    };
    return taps_in(-start, most_first_) * (most_last_ + 1) +
           taps_in(start + (taps_ - 1) * dilation_ + 1 - length_, most_last_);
  }

  Expr is_inside(const Expr& kind, const Expr& tap) const {
    return less_equal(floor_div(kind, most_last_ + 1), tap) * less(tap, taps_ - mod(kind, most_last_ + 1));
  }

 private:
  int64_t most_in(const Expr& pad) const {
    return std::clamp<int64_t>(ceil_div(pad, dilation_).constant().value_or(taps_), 0, taps_);
  }

  int64_t taps_, stride_, dilation_;
  Expr pad_, length_;
  int64_t most_first_, most_last_;
};

// Takes from each sum `zero` times its filter's taps that lie inside the image. Those are added up in a table of the
// kinds of window, with the filters innermost.
Value less_taps_inside(Builder& b, Value sums, Value zero, Value filters, std::span<const Border> borders) {
  const Dims shape = b.shape(sums);
  Value table = ir::reduce(b, Op::Add, filters, {1});
  const int rank = b.rank(table);
  for (int axis = 2; axis < rank; ++axis) {
    const Border& border = borders[axis - 2];
    const Dims kinds = with(b.shape(table), axis, border.kinds());
    const Value terms = b.map(joined({kinds, {b.shape(table)[axis]}}), [&](MapBuilder& m, const Dims& i) {
      return m.load(table, with(part(i, 0, rank), axis, i.back()), m.condition(border.is_inside(i[axis], i.back())));
    });
    table = ir::reshape(b, ir::reduce(b, Op::Add, terms, {rank}), kinds);
  }
  // A load would look through a plain transpose.
  const Value by_kinds = b.map(joined({part(b.shape(table), 2), {shape[1]}}), [&](MapBuilder& m, const Dims& i) {
    return -m.load(table, joined({{i.back(), 0}, part(i, 0, rank - 2)}));
  });
  return b.map(shape, [&](MapBuilder& m, const Dims& i) {
    Dims at;
    for (size_t axis = 0; axis < borders.size(); ++axis) at.push_back(borders[axis].kind_at(i[axis + 2]));
    return m.load(sums, i) + cast(m.load(zero, {}), DType::Int32) * m.load(by_kinds, joined({at, {i[1]}}));
  });
}

std::optional<Value> convolve_images(Builder& b, const Shifted& x, const Shifted& weights, Convolution convolution) {
  constexpr double kMostKinds = 1024;
  const Dims filters = b.shape(weights.values);
  const auto rank = static_cast<int>(filters.size());
  const Expr zeros = ir::product(b.shape(weights.zero));
  ir::Window& window = convolution.window;
  if (b.rank(x.zero) != 0 || (zeros != 1 && (b.rank(weights.zero) != rank || b.shape(weights.zero)[0] != zeros)) ||
      b.rank(x.values) != rank || std::ssize(window.sizes) != rank - 2)
    return std::nullopt;

  Value images = x.values;
  const auto find_borders = [&] {
    std::vector<Border> borders;
    for (int axis = 2; axis < rank; ++axis) borders.emplace_back(window, axis - 2, b.shape(images)[axis]);
    return borders;
  };
  double kinds = 1;
  for (const Border& border : find_borders()) kinds *= static_cast<double>(border.kinds());
  // A depthwise convolution pads as it reads, and its table would be larger than its filters.
  if ((kinds > kMostKinds || (convolution.groups > 1 && filters[1] == 1)) && uniform_value(b, x.zero) != 0) {
    images = ir::pad(b, images, joined({{0, 0}, window.pads_before}), joined({{0, 0}, window.pads_after}), x.zero);
    window.pads_before = window.pads_after = Dims(window.sizes.size());
  }
  const auto by = [&](Value w) { return ir::convolution(b, images, w, window, convolution.groups, ir::Sums::Int32); };
  Value sums = by(weights.values);
  if (uniform_value(b, x.zero) != 0) sums = less_taps_inside(b, sums, x.zero, centred(b, weights), find_borders());
  if (uniform_value(b, weights.zero) == 0) return sums;
  const Value of_groups = by(ir::fill(b, with(filters, 0, convolution.groups), 1, DType::Int8));
  const Value of_x = b.map(b.shape(sums), [&](MapBuilder& m, const Dims& index) {
    return m.load(of_groups, with(index, 1, floor_div(index[1], floor_div(filters[0], convolution.groups))));
  });
  return less_product(b, sums,
                      zeros == 1 ? as_scalar(b, weights.zero, "a zero point")
                                 : ir::reshape(b, weights.zero, with(Dims(rank - 1, 1), 0, zeros)),
                      of_x);
}

}  // namespace

Value integer_product(Builder& b, const Shifted& x, const Shifted& weights,
                      const std::optional<Convolution>& convolution) {
  const Value left = centred(b, x);
  const Value right = centred(b, weights);
  const Shifted signed_weights = as_signed(b, weights);
  const std::optional<Value> product =
      convolution ? convolve_images(b, x, signed_weights, *convolution) : multiply_matrices(b, x, signed_weights);
  if (product) return *product;
  return convolution ? ir::convolution(b, left, right, convolution->window, convolution->groups)
                     : ir::matmul(b, left, right);
}

}  // namespace lw::onnx
