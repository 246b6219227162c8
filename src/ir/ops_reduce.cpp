#include <algorithm>

#include "ir/ops.h"
#include "ir/size_arithmetic.h"

namespace lw::ir {
namespace {

Value widened(Builder& b, Value x) { return is_half(b.dtype(x)) ? cast(b, x, DType::Float32) : x; }

Dims sizes_of(const Dims& shape, const std::vector<int>& axes) {
  Dims sizes;
  for (const int axis : axes) sizes.push_back(shape.at(axis));
  return sizes;
}

// Exporters count the ones of a mask to get lengths and positions.
bool is_all_ones(const Builder& b, Value x) {
  const auto* map = b[x].as<Map>();
  return (b.dtype(x) == DType::Int64 || b.dtype(x) == DType::Int32) && map != nullptr &&
         map->body.result().op == Op::Constant && map->body.result().constant.integer == 1;
}

// Written out as a map, a short reduction of known values folds like other shape arithmetic.
Value unrolled(Builder& b, Op combine, Value x, const std::vector<int>& axes, const Dims& shape) {
  const Dims sizes = sizes_of(b.shape(x), axes);
  return b.map(shape, [&](MapBuilder& m, Dims index) {
    std::optional<Scalar> total;
    for (int64_t position = 0; position < product(sizes).constant_term(); ++position) {
      const Dims inner = unflatten_index(position, sizes);
      for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = inner[i];
      total = total ? m.binary(combine, *total, m.load(x, index)) : m.load(x, index);
    }
    return total ? *total : m.constant(identity_of(combine, b.dtype(x)), b.dtype(x));
  });
}

}  // namespace

Value reduce(Builder& b, Op combine, Value x, std::vector<int> axes) {
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  Dims shape = b.shape(x);
  const Expr count = product(sizes_of(shape, axes));
  if (count == 1) return x;
  for (const int axis : axes) shape[axis] = 1;
  if (count == 0 || (count.constant() && count.constant_term() <= 32 && b.known_integers(x))) {
    return fold_sizes(b, unrolled(b, combine, x, axes, shape));
  }
  if (combine == Op::Add && is_all_ones(b, x))
    return b.map(shape, [&](MapBuilder& m, const Dims&) { return m.index(count, b.dtype(x)); });
  const Value wide = widened(b, x);
  return cast(b, b.add(Reduce{combine, std::move(axes)}, {wide}, b.dtype(wide), shape), b.dtype(x));
}

Value reduce_ragged(Builder& b, Op combine, const Dims& shape, const Expr& most, const Builder::ElementFunction& count,
                    const RaggedTerm& term) {
  Dims wider = shape;
  wider.push_back(most);
  const Value terms = b.map(wider, [&](MapBuilder& m, Dims index) {
    const Expr step = index.back();
    index.pop_back();
    const Scalar is_needed = apply(Op::Less, m.index(step), count(m, index));
    const Scalar x = term(m, index, step, is_needed);
    return select(is_needed, x, m.constant(identity_of(combine, x.type()), x.type()));
  });
  wider.back() = 1;
  const Reduce reduction{combine, {static_cast<int>(shape.size())}, true};
  return reshape(b, b.add(reduction, {terms}, b.dtype(terms), wider), shape);
}

Value mean(Builder& b, Value x, const std::vector<int>& axes) {
  const DType dtype = b.dtype(x);
  // ONNX leaves the mean of nothing undefined, and ONNX Runtime gives 0.
  const Expr count = max(product(sizes_of(b.shape(x), axes)), 1);
  const auto mean_in = [&](DType wide) {
    return elementwise(b, {reduce(b, Op::Add, cast(b, x, wide), axes)}, [&](std::span<const Scalar> sum) {
      return cast(sum[0] / cast(sum[0].builder->index(count), wide), dtype);
    });
  };
  if (is_float(dtype)) return mean_in(is_half(dtype) ? DType::Float32 : dtype);
  if (size_of(dtype) < sizeof(int64_t)) return mean_in(DType::Int64);
  // The exact sum serves wherever it cannot have wrapped.
  return elementwise(b, {mean_in(dtype), mean_in(DType::Float64)}, [&](std::span<const Scalar> in) {
    const Scalar sum = cast(in[1], DType::Float64) * cast(in[1].builder->index(count), DType::Float64);
    return select(apply(Op::Less, apply(Op::Abs, sum), 0x1p62), in[0], in[1]);
  });
}

Value scan(Builder& b, Op combine, Value x, int axis) {
  if (b.shape(x)[axis] == 1) return x;
  if (combine == Op::Add && is_all_ones(b, x))
    return b.map(b.shape(x), [&](MapBuilder& m, const Dims& index) { return m.index(index[axis] + 1, b.dtype(x)); });
  const Value wide = widened(b, x);
  return cast(b, b.add(Scan{combine, axis}, {wide}, b.dtype(wide), b.shape(x)), b.dtype(x));
}

Value softmax(Builder& b, Value x, const std::vector<int>& axes) {
  const Value wide = widened(b, x);
  const Value powers = unary(b, Op::Exp, binary(b, Op::Sub, wide, reduce(b, Op::Max, wide, axes)));
  return cast(b, binary(b, Op::Div, powers, reduce(b, Op::Add, powers, axes)), b.dtype(x));
}

}  // namespace lw::ir
