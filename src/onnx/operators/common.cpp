#include "onnx/operators/common.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "onnx/document.h"

namespace lw::onnx {

int to_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorKind::InvalidModel, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> to_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> result;
  for (const int64_t given : axes) {
    const int axis = to_axis(given, rank);
    if (std::count(result.begin(), result.end(), axis) > 0) fail(ErrorKind::InvalidModel, "axis {} is repeated", axis);
    result.push_back(axis);
  }
  return result;
}

std::vector<int> to_axis_set(const std::vector<int64_t>& axes, int rank) {
  std::set<int> distinct;
  for (const int64_t axis : axes) distinct.insert(to_axis(axis, rank));
  return {distinct.begin(), distinct.end()};
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Dims part(const Dims& dims, size_t first, std::optional<size_t> end) {
  ensure(first <= end.value_or(dims.size()) && end.value_or(0) <= dims.size(), "a part lies inside its list");
  return {dims.begin() + first, dims.begin() + end.value_or(dims.size())};
}

Dims joined(std::initializer_list<Dims> parts) {
  Dims dims;
  for (const Dims& next : parts) dims.insert(dims.end(), next.begin(), next.end());
  return dims;
}

void check_rank(size_t rank) {
  if (rank > kMaxRank) fail(ErrorKind::Unsupported, "its result has rank {}, and the limit is {}", rank, kMaxRank);
}

void check_count(std::string_view what, size_t count, size_t expected) {
  if (count != expected) fail(ErrorKind::InvalidModel, "{} has {} elements; expected {}", what, count, expected);
}

int64_t check_positive(std::string_view what, int64_t value) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (value < 1 || value > kLargest) {
    fail(value < 1 ? ErrorKind::InvalidModel : ErrorKind::Unsupported, "{} is {}; expected 1 to {}", what, value,
         kLargest);
  }
  return value;
}

Dims shape_of_rank(const Builder& b, Value x, std::string_view what, int least, std::optional<int> most) {
  if (b.rank(x) < least || (most && b.rank(x) > *most)) {
    const std::string upper = !most ? " or more" : *most == least ? "" : text(" to {}", *most);
    fail(ErrorKind::InvalidModel, "{} has shape {}; expected rank {}{}", what, b.format(b.shape(x)), least, upper);
  }
  return b.shape(x);
}

void require_equal(Builder& b, std::string_view what, const Expr& size, const Expr& expected) {
  b.require(equal(size, expected), text("{} is {{}}; expected {{}}", what), {size, expected});
}

void require_sizes(Builder& b, const Dims& shape) {
  check_rank(shape.size());
  for (const Expr& size : shape) b.require(less_equal(0, size), "its result would have the size {}", {size});
}

void require_readable(Builder& b, const Expr& extent, const Dims& shape) {
  if (std::find(shape.begin(), shape.end(), extent) != shape.end()) return;
  b.require(either(less(0, extent), equal(ir::product(shape), 0)), "it reads from an empty axis");
}

Expr divide_exactly(Builder& b, std::string_view what, const Expr& size, const Expr& divisor) {
  if (divisor == 0) fail(ErrorKind::InvalidModel, "{} would be divided by zero", what);
  if (const auto exact = exact_div(size, divisor)) return *exact;
  Expr quotient = floor_div(size, divisor);
  b.require(equal(quotient * divisor, size), text("{} is {{}}, which is not a multiple of {{}}", what),
            {size, divisor});
  return quotient;
}

Value drop_axes(Builder& b, Value x, const std::vector<int>& axes) {
  const Dims shape = b.shape(x);
  const auto is_kept = [&](int axis) { return std::find(axes.begin(), axes.end(), axis) == axes.end(); };
  Dims kept;
  for (int axis = 0; axis < b.rank(x); ++axis) {
    if (is_kept(axis)) kept.push_back(shape[axis]);
  }
  return b.map(kept, [&](MapBuilder& m, const Dims& index) {
    Dims source(shape.size());
    auto next = index.begin();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_kept(static_cast<int>(axis))) source[axis] = *next++;
    }
    return m.load(x, source);
  });
}

Value as_scalar(Builder& b, Value x, std::string_view what) {
  require_equal(b, text("the number of elements in {}", what), ir::product(b.shape(x)), 1);
  return drop_axes(b, x, axis_range(0, b.rank(x)));
}

Value stretch(Builder& b, Value x, const Dims& shape, std::string_view what) {
  const Dims own = shape_of_rank(b, x, what, 0, static_cast<int>(shape.size()));
  for (size_t axis = 0; axis < own.size(); ++axis) {
    const Expr& wanted = shape[shape.size() - own.size() + axis];
    b.require(either(equal(own[axis], wanted), equal(own[axis], 1)),
              text("axis {} of {} has size {{}}; expected {{}} or 1", axis, what), {own[axis], wanted});
  }
  return ir::broadcast_to(b, x, shape);
}

Value per_channel(Builder& b, Value vector, const Dims& shape, std::string_view what) {
  require_equal(b, text("the length of {}", what), shape_of_rank(b, vector, what, 1, 1)[0], shape[1]);
  return b.map(with(Dims(shape.size() - 1, 1), 0, shape[1]),
               [&](MapBuilder& m, const Dims& index) { return m.load(vector, {index[0]}); });
}

Value scale_by(Builder& b, Value x, double factor) {
  if (factor == 1) return x;
  if (!is_float(b.dtype(x)) && factor != std::floor(factor)) {
    fail(ErrorKind::Unsupported, "scaling integers by {} is not supported", factor);
  }
  return ir::binary(b, Op::Mul, x, ir::fill(b, {}, factor, b.dtype(x)));
}

int add_gather_check(Builder& b, Value table, Value indices, int axis, const Dims& result, std::string source) {
  // A result that is far larger than its table is better gathered by its reader than held as a weight.
  constexpr int64_t kMostAddedElements = 1 << 20;
  const Expr extent = b.shape(table)[axis];
  const auto are_in_range = [&] {
    const std::optional<Tensor> known = b.known_tensor(b[indices].is_view() ? b[indices].operands[0] : indices);
    return known && std::ranges::all_of(std::views::iota(int64_t{0}, known->count()), [&](int64_t i) {
             const int64_t index = ir::load_element(known->data, known->dtype, i).integer;
             return index >= -extent.constant_term() && index < extent.constant_term();
           });
  };
  const std::optional<int64_t> added = (ir::product(result) - ir::product(b.shape(table))).constant();
  const bool needs_none = extent.constant() && added && *added <= kMostAddedElements && are_in_range();
  return needs_none ? MapBuilder::kUnreported : b.add_check(std::move(source), extent);
}

Value gather(Builder& b, Value table, Value indices, int axis, std::string source) {
  const Dims table_shape = b.shape(table);
  const Dims shape = joined({part(table_shape, 0, axis), b.shape(indices), part(table_shape, axis + 1)});
  const Expr& extent = table_shape[axis];
  const int end = axis + b.rank(indices);
  const auto read = [&](MapBuilder& m, const Dims& index, const Expr& position) {
    return m.load(table, joined({part(index, 0, axis), {position}, part(index, end)}));
  };
  if (const auto known = b.known_integers(indices); known && known->size() == 1) {
    const Expr given = known->front();
    const Expr position = given + less(given, 0) * extent;
    b.require(less_equal(0, position) * less(position, extent), "index {} is out of range for an axis of size {}",
              {given, extent});
    return b.map(shape, [&](MapBuilder& m, const Dims& index) { return read(m, index, position); });
  }
  require_readable(b, extent, shape);
  const int check = add_gather_check(b, table, indices, axis, shape, std::move(source));
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    return read(m, index, m.checked_index(m.load(indices, part(index, axis, end)), extent, check));
  });
}

Value map_widened(Builder& b, Value x, const std::function<Scalar(Scalar)>& formula) {
  return ir::elementwise(b, {x}, [&](Scalars in) { return ir::cast(formula(widen(in[0])), in[0].type()); });
}

Standardized standardize(Builder& b, Value x, const std::vector<int>& axes, double epsilon, bool centre) {
  Value centred = widen(b, x);
  std::optional<Value> mean;
  if (centre) {
    mean = ir::mean(b, centred, axes);
    centred = ir::binary(b, Op::Sub, centred, *mean);
  }
  const Value variance = ir::mean(b, ir::binary(b, Op::Mul, centred, centred), axes);
  const Value inverse = map_widened(b, variance, [&](Scalar v) { return 1.0 / apply(Op::Sqrt, v + epsilon); });
  return {ir::binary(b, Op::Mul, centred, inverse), mean, variance, inverse};
}

Value scale_and_shift(Builder& b, Value x, Value scale, std::optional<Value> bias, DType dtype) {
  const auto operand = [&](Value v, std::string_view what) {
    return stretch(b, ir::cast(b, v, b.dtype(x)), b.shape(x), what);
  };
  Value y = ir::binary(b, Op::Mul, x, operand(scale, "the scale"));
  if (bias) y = ir::binary(b, Op::Add, y, operand(*bias, "the bias"));
  return ir::cast(b, y, dtype);
}

}  // namespace lw::onnx
