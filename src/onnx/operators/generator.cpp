// Operators that make a tensor from attributes and sizes.
#include <algorithm>
#include <cmath>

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

Expr range_length(Builder& b, Call& call) {
  const auto is_constant = [&](size_t position) { return b.known_tensor(call.input(position)).has_value(); };
  if (is_float(b.dtype(call.input(0))) && is_constant(0) && is_constant(1) && is_constant(2)) {
    const double distance = call.reals_input(1, "limit")[0] - call.reals_input(0, "start")[0];
    const double length = std::ceil(distance / call.reals_input(2, "delta")[0]);
    if (!(std::abs(length) < 0x1p56)) fail(ErrorKind::InvalidModel, "it would have {} elements", length);
    return static_cast<int64_t>(std::max(length, 0.0));
  }
  const Expr distance = call.sizes_input(1, "limit")[0] - call.sizes_input(0, "start")[0];
  const Expr delta = call.sizes_input(2, "delta")[0];
  b.require(1 - equal(delta, 0), "its delta is 0");
  const Expr sign = 1 - 2 * less(delta, 0);
  return ceil_div(max(distance * sign, 0), delta * sign);
}

Value lower_range(Builder& b, Call& call) {
  const Value start = as_scalar(b, call.input(0), "start");
  const Value delta = as_scalar(b, call.input(2), "delta");
  as_scalar(b, call.input(1), "limit");
  if (call.dtype("stash_type", DType::Float32) != DType::Float32) {
    fail(ErrorKind::Unsupported, "a stash_type other than float32 is not supported");
  }
  return b.map({range_length(b, call)}, [&](MapBuilder& m, const Dims& index) {
    const Scalar step = widen(m.load(delta, {}));
    return cast(widen(m.load(start, {})) + cast(m.index(index[0]), step.type()) * step, b.dtype(start));
  });
}

Value lower_eye_like(Builder& b, Call& call) {
  const Dims shape = shape_of_rank(b, call.input(0), "the input", 2, 2);
  const DType dtype = call.dtype("dtype", b.dtype(call.input(0)));
  const int64_t k = call.integer("k", 0);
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
