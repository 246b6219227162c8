#include "ir/ordering.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/ops.h"

namespace lw::ir {
namespace {

// So few updates are cheaper as a map, which fuses with its neighbours and folds like other shape arithmetic.
constexpr int64_t kMostUnrolledUpdates = 4;

Value unrolled_scatter(Builder& b, Value data, Value targets, Value updates, std::optional<Op> combine) {
  const int64_t count = b.shape(targets)[1].constant_term();
  return b.map(b.shape(data), [&](MapBuilder& m, const Dims& index) {
    Scalar element = m.load(data, index);
    for (int64_t i = 0; i < count; ++i) {
      const Scalar is_hit = apply(Op::Equal, cast(m.load(targets, {index[0], i}), DType::Int64), m.index(index[1]));
      const Scalar update = m.load(updates, {index[0], i, index[2]});
      element = select(is_hit, combine ? apply(*combine, element, update) : update, element);
    }
    return element;
  });
}

}  // namespace

Value top_positions(Builder& b, Value x, int axis, const Expr& k, bool descending) {
  std::vector<int> to_last(b.rank(x));
  std::iota(to_last.begin(), to_last.end(), 0);
  std::vector<int> back = to_last;
  std::rotate(to_last.begin() + axis, to_last.begin() + axis + 1, to_last.end());
  std::rotate(back.begin() + axis, back.end() - 1, back.end());

  const Value moved = transpose(b, x, to_last);
  Dims shape = b.shape(moved);
  const Expr rows = product(std::span(shape).first(shape.size() - 1));
  const Value sorted = b.add(Sort{descending}, {reshape(b, moved, {rows, shape.back()})}, DType::Int32, {rows, k});
  shape.back() = k;
  return transpose(b, reshape(b, sorted, shape), back);
}

Expr position_at(MapBuilder& m, Value positions, const Dims& index, const Expr& extent) {
  return m.checked_index(m.load(positions, index), extent, MapBuilder::kUnreported);
}

Value scatter(Builder& b, Value data, Value targets, Value updates, std::optional<Op> combine) {
  const Expr count = b.shape(targets)[1];
  // A map would not round a 16-bit float after each update.
  if (count.constant() && count.constant_term() <= kMostUnrolledUpdates && !(combine && is_half(b.dtype(data)))) {
    return unrolled_scatter(b, data, targets, updates, combine);
  }
  std::vector<Value> operands{data, targets, updates};
  if (combine) operands.push_back(top_positions(b, targets, 1, count, false));
  return b.add(Scatter{combine}, std::move(operands), b.dtype(data), b.shape(data));
}

Value suppress(Builder& b, Value boxes, Value scores, const Expr& most, Value most_overlap,
               std::optional<Value> least_score) {
  const Dims shape = b.shape(scores);
  // NaN would sort first, and end the list there.
  const Value keys = elementwise(b, {scores}, [](std::span<const Scalar> in) {
    return select(apply(Op::IsNan, in[0]), constant_like(in[0], -std::numeric_limits<double>::infinity()), in[0]);
  });
  const Value order = top_positions(b, keys, 2, shape[2], true);
  const Value candidates = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar position = m.load(order, index);
    if (!least_score) return position;
    const Scalar score = m.load(keys, {index[0], index[1], position_at(m, order, index, shape[2])});
    return select(apply(Op::Less, m.load(*least_score, {}), score), position, constant_like(position, -1));
  });
  return b.add(Suppress{}, {boxes, candidates, broadcast_to(b, most_overlap, {shape[0]})}, DType::Int32,
               {shape[0], shape[1], most});
}

Selection select_true(Builder& b, Value flags) {
  constexpr int64_t kLongestToSort = 2048;  // in one launch
  const Expr n = b.shape(flags)[0];
  const Value ones = cast(b, flags, DType::Int32);
  if (n.constant().value_or(INT64_MAX) <= kLongestToSort)
    return {top_positions(b, flags, 0, n, true), reshape(b, cast(b, reduce(b, Op::Add, ones, {0}), DType::Int64), {})};
  const Value ranks = scan(b, Op::Add, ones, 0);
  const Value targets = b.map({1, n}, [&](MapBuilder& m, const Dims& i) {
    const Scalar rank = m.load(ranks, {i[1]});
    const Scalar before = m.load(ranks, {i[1] - 1}, m.condition(less(0, i[1])));
    return select(apply(Op::Equal, rank, before), constant_like(rank, -1), before);
  });
  const Value own = b.map({1, n, 1}, [](MapBuilder& m, const Dims& i) { return m.index(i[1], DType::Int32); });
  const Value count = b.map({}, [&](MapBuilder& m, const Dims& /*i*/) {
    return cast(m.load(ranks, {n - 1}, m.condition(less(0, n))), DType::Int64);
  });
  // No two go to one place, so adding to zeros is the quickest way to put them there.
  return {reshape(b, scatter(b, fill(b, {1, n, 1}, 0, DType::Int32), targets, own, Op::Add), {n}), count};
}

}  // namespace lw::ir
