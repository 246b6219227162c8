// Operators that make a tensor from attributes and sizes.
#include <algorithm>
#include <cmath>

#include "onnx/float_sizes.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

template <typename T>
Tensor vector_of(DType dtype, const std::vector<T>& elements) {
  return Tensor::copy_of(dtype, {static_cast<int64_t>(elements.size())}, elements);
}

Value lower_constant(Builder& b, Call& call) {
  if (call.has("value")) return b.constant(call.tensor("value"));
  if (call.has("value_int")) return ir::integers(b, {call.integer("value_int")}, {});
  if (call.has("value_ints")) return b.constant(vector_of(DType::Int64, call.integers("value_ints")));
  if (call.has("value_float")) return ir::fill(b, {}, call.real("value_float"), DType::Float32);
  if (call.has("value_floats")) return b.constant(vector_of(DType::Float32, call.reals("value_floats")));
  call.check_all_read();
  fail(ErrorKind::InvalidModel, "it has no value");
}

Value lower_constant_of_shape(Builder& b, Call& call) {
  const Dims shape = call.sizes_input(0, "shape");
  require_sizes(b, shape);
  if (!call.has("value")) return ir::fill(b, shape, 0, DType::Float32);
  return ir::broadcast_to(b, as_scalar(b, b.constant(call.tensor("value")), "value"), shape);
}

int64_t countable_length(double length) {
  if (!(std::abs(length) < 0x1p56)) fail(ErrorKind::InvalidModel, "it would have {} elements", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

// The distance from start to limit may not fit int64.
int64_t fixed_range_length(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto forward = [&](uint64_t number) { return delta > 0 ? number : 0 - number; };
  const uint64_t steps = (forward(static_cast<uint64_t>(limit) - static_cast<uint64_t>(start)) - 1) / forward(delta);
  return countable_length(static_cast<double>(steps + 1));
}

Expr range_length(Builder& b, Call& call) {
  const auto is_whole = [&](size_t position) { return whole_numbers(b, call.input(position)).has_value(); };
  if (is_float(b.dtype(call.input(0))) && !(is_whole(0) && is_whole(1) && is_whole(2))) {
    const double start = call.reals_input(0, "start")[0];
    const double limit = call.reals_input(1, "limit")[0];
    return countable_length(std::ceil((limit - start) / call.reals_input(2, "delta")[0]));
  }
  const Expr start = call.sizes_input(0, "start")[0];
  const Expr limit = call.sizes_input(1, "limit")[0];
  const Expr delta = call.sizes_input(2, "delta")[0];
  b.require(1 - equal(delta, 0), "its delta is 0");
  if (start.constant() && limit.constant() && delta.constant())
    return fixed_range_length(start.constant_term(), limit.constant_term(), delta.constant_term());
  const Expr sign = 1 - 2 * less(delta, 0);
  return ceil_div(max((limit - start) * sign, 0), delta * sign);
}

Value lower_range(Builder& b, Call& call) {
  const Value start = as_scalar(b, call.input(0), "start");
  const Value delta = as_scalar(b, call.input(2), "delta");
  as_scalar(b, call.input(1), "limit");
  if (call.dtype("stash_type", DType::Float32) != DType::Float32) {
    fail(ErrorKind::Unsupported, "a stash_type other than float32 is not supported");
  }
  const DType dtype = b.dtype(start);
  return b.map({range_length(b, call)}, [&](MapBuilder& m, const Dims& index) {
    const Scalar first = widen(m.load(start, {}));
    const Scalar step = widen(m.load(delta, {}));
    if (dtype != DType::Int32) return cast(first + cast(m.index(index[0]), step.type()) * step, dtype);
    // Each element lies between start and limit, so it cannot wrap.
    const Scalar wide = cast(first, DType::Int64) + m.index(index[0]) * cast(step, DType::Int64);
    const std::optional<Expr> known = m.as_expr(wide);
    return known ? m.index(*known, dtype) : cast(wide, dtype);
  });
}

Value lower_eye_like(Builder& b, Call& call) {
  const Dims shape = shape_of_rank(b, call.input(0), "the input", 2, 2);
  const DType dtype = call.dtype("dtype", b.dtype(call.input(0)));
  const int64_t k = std::clamp<int64_t>(call.integer("k", 0), INT32_MIN, INT32_MAX);
  return b.map(shape, [&](MapBuilder& m, const Dims& i) { return cast(m.condition(equal(i[1] - i[0], k)), dtype); });
}

constexpr Operator kGeneratorOperators[] = {
    {"Constant", lower_constant},
    {"ConstantOfShape", lower_constant_of_shape},
    {"EyeLike", lower_eye_like},
    {"Range", lower_range},
};

}  // namespace

Family generator_operators() { return kGeneratorOperators; }

}  // namespace lw::onnx
