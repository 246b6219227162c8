// Reductions, scans, and the softmax family.
#include "onnx/operators/activation.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

using Axes = std::vector<int>;
using Reduction = Value (*)(Builder&, Value, const Axes&);

template <Op combine>
Value reduce_by(Builder& b, Value x, const Axes& axes) {
  if (axes.empty()) return x;
  if (b.dtype(x) != DType::Bool) return ir::reduce(b, combine, x, axes);
  return ir::cast(b, ir::reduce(b, combine, ir::cast(b, x, DType::UInt8), axes), DType::Bool);
}

Value as_real(Builder& b, Value x) { return is_float(b.dtype(x)) ? widen(b, x) : ir::cast(b, x, DType::Float64); }

Value sum(Builder& b, Value x, const Axes& axes) { return reduce_by<Op::Add>(b, x, axes); }

Value average(Builder& b, Value x, const Axes& axes) { return axes.empty() ? x : ir::mean(b, x, axes); }

Value sum_of_squares(Builder& b, Value x, const Axes& axes) {
  const Value wide = widen(b, x);
  return sum(b, ir::binary(b, Op::Mul, wide, wide), axes);
}

Value l1_norm(Builder& b, Value x, const Axes& axes) { return sum(b, ir::unary(b, Op::Abs, x), axes); }

Value l2_norm(Builder& b, Value x, const Axes& axes) {
  return ir::unary(b, Op::Sqrt, sum_of_squares(b, as_real(b, x), axes));
}

Value log_sum(Builder& b, Value x, const Axes& axes) { return ir::unary(b, Op::Log, sum(b, as_real(b, x), axes)); }

Value log_sum_exp(Builder& b, Value given, const Axes& axes) {
  const Value x = as_real(b, given);
  // Subtracting an infinite maximum would give NaN.
  const Value shift = map_widened(b, reduce_by<Op::Max>(b, x, axes), [](Scalar top) {
    return select(apply(Op::Less, apply(Op::Abs, top), kInfinity), top, constant_like(top, 0));
  });
  return ir::binary(b, Op::Add, log_sum(b, ir::unary(b, Op::Exp, ir::binary(b, Op::Sub, x, shift)), axes), shift);
}

template <Reduction reduction, int64_t axes_moved_in = 18>
Value lower_reduce(Builder& b, Call& call) {
  const Value x = call.input(0);
  Axes axes = to_axis_set(call.moved_integers("axes", 1, axes_moved_in).value_or(Shape()), b.rank(x));
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, b.rank(x));
  const Value y = ir::cast(b, reduction(b, x, axes), b.dtype(x));
  return call.flag("keepdims", true) ? y : drop_axes(b, y, axes);
}

// The position of the first or last extreme along `axis`, which stays. NaN is the most extreme.
Value find_extreme(Builder& b, Op combine, Value given, int axis, bool last) {
  const Value x = widen(b, given);
  const Dims shape = b.shape(x);
  const Value extreme = ir::reduce(b, combine, x, {axis});
  const Value candidates = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar element = m.load(x, index);
    Scalar matches = apply(Op::Equal, element, m.load(extreme, with(index, axis, 0)));
    if (is_float(element.type())) matches = apply(Op::Or, matches, apply(Op::IsNan, element));
    return select(matches, m.index(index[axis]), m.index(last ? 0 : shape[axis] - 1));
  });
  return ir::reduce(b, last ? Op::Max : Op::Min, candidates, {axis});
}

template <Op combine>
Value lower_arg_extreme(Builder& b, Call& call) {
  const Value x = call.input(0);
  const int axis = to_axis(call.integer("axis", 0), b.rank(x));
  require_readable(b, b.shape(x)[axis], with(b.shape(x), axis, 1));
  const Value y = find_extreme(b, combine, x, axis, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? y : drop_axes(b, y, {axis});
}

template <Op combine>
Value lower_cumulative(Builder& b, Call& call) {
  Value x = call.input(0);
  const Dims shape = b.shape(x);
  const int axis = to_axis(call.integer_input(1, "axis"), b.rank(x));
  const bool reverse = call.flag("reverse");
  const auto oriented = [&](Value v) { return reverse ? ir::slice(b, v, axis, shape[axis] - 1, shape[axis], -1) : v; };
  x = oriented(x);
  if (call.flag("exclusive")) {
    const Dims none(shape.size());
    const Value identity = ir::fill(b, {}, combine == Op::Add ? 0 : 1, b.dtype(x));
    x = ir::pad(b, x, with(none, axis, 1), with(none, axis, -1), identity);
  }
  return oriented(ir::scan(b, combine, x, axis));
}

// Before opset 13, these operators treat all axes from `axis` on as one.
Axes softmax_axes(const Builder& b, Call& call) {
  const int rank = b.rank(call.input(0));
  if (call.opset() >= 13) return {to_axis(call.integer("axis", -1), rank)};
  return axis_range(to_axis(call.integer("axis", 1), rank), rank);
}

Value lower_softmax(Builder& b, Call& call) { return ir::softmax(b, call.input(0), softmax_axes(b, call)); }

Value lower_log_softmax(Builder& b, Call& call) { return log_softmax(b, call.input(0), softmax_axes(b, call)); }

Value lower_hardmax(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  const Axes axes = softmax_axes(b, call);
  const int axis = axes.front();
  const Dims rows =
      joined({part(shape, 0, axis), {ir::product(part(shape, axis, axes.back() + 1))}, part(shape, axes.back() + 1)});
  const Value best = find_extreme(b, Op::Max, ir::reshape(b, x, rows), axis, false);
  const Value y = b.map(rows, [&](MapBuilder& m, const Dims& index) {
    return cast(apply(Op::Equal, m.index(index[axis]), m.load(best, with(index, axis, 0))), b.dtype(x));
  });
  return ir::reshape(b, y, shape);
}

Value lower_lp_normalization(Builder& b, Call& call) {
  const Value x = widen(b, call.input(0));
  const Axes axes{to_axis(call.integer("axis", -1), b.rank(x))};
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail(ErrorKind::InvalidModel, "p is {}; expected 1 or 2", p);
  const DType dtype = b.dtype(call.input(0));
  return ir::elementwise(b, {x, p == 1 ? l1_norm(b, x, axes) : l2_norm(b, x, axes)}, [&](Scalars in) {
    return cast(select(apply(Op::Equal, in[1], 0.0), in[1], in[0] / in[1]), dtype);
  });
}

constexpr Operator kReductionOperators[] = {
    {"ArgMax", lower_arg_extreme<Op::Max>},
    {"ArgMin", lower_arg_extreme<Op::Min>},
    {"CumProd", lower_cumulative<Op::Mul>},
    {"CumSum", lower_cumulative<Op::Add>},
    {"Hardmax", lower_hardmax},
    {"LogSoftmax", lower_log_softmax},
    {"LpNormalization", lower_lp_normalization},
    {"ReduceL1", lower_reduce<l1_norm>},
    {"ReduceL2", lower_reduce<l2_norm>},
    {"ReduceLogSum", lower_reduce<log_sum>},
    {"ReduceLogSumExp", lower_reduce<log_sum_exp>},
    {"ReduceMax", lower_reduce<reduce_by<Op::Max>>},
    {"ReduceMean", lower_reduce<average>},
    {"ReduceMin", lower_reduce<reduce_by<Op::Min>>},
    {"ReduceProd", lower_reduce<reduce_by<Op::Mul>>},
    {"ReduceSum", lower_reduce<sum, 13>},
    {"ReduceSumSquare", lower_reduce<sum_of_squares>},
    {"Softmax", lower_softmax},
};

}  // namespace

Family reduction_operators() { return kReductionOperators; }

}  // namespace lw::onnx
