#include "onnx/operators/quantization.h"

#include <algorithm>

namespace lw::onnx {
namespace {

Scalar real(Scalar x) { return cast(x, DType::Float32); }

}  // namespace

Value along_axis(Builder& b, Value parameter, int rank, std::optional<int64_t> axis) {
  const Dims shape = b.shape(parameter);
  if (!axis || *axis < -rank || *axis >= rank || ir::product(shape) == 1) {
    return as_scalar(b, parameter, "a scale or zero point");
  }
  if (shape.size() != 1) return parameter;
  return ir::reshape(b, parameter, with(Dims(rank - to_axis(*axis, rank), 1), 0, shape[0]));
}

Value by_blocks(Builder& b, Value parameter, const Dims& shape, int axis, int64_t block) {
  const auto rank = static_cast<int>(shape.size());
  const Dims blocks = with(shape, axis, ceil_div(shape[axis], block));
  const Dims own = shape_of_rank(b, parameter, "a blocked scale or zero point", rank, rank);
  for (int i = 0; i < rank; ++i) require_equal(b, "a size of a blocked scale or zero point", own[i], blocks[i]);
  return b.map(
      shape, [&](MapBuilder& m, const Dims& i) { return m.load(parameter, with(i, axis, floor_div(i[axis], block))); });
}

Shifted shifted_input(Builder& b, Call& call, size_t position, size_t zero_position, std::optional<int64_t> axis) {
  const Value values = call.input(position);
  if (!call.has_input(zero_position)) return {values, ir::fill(b, {}, 0, b.dtype(values))};
  return {values, along_axis(b, call.input(zero_position), b.rank(values), axis)};
}

Quantized quantized_input(Builder& b, Call& call, size_t position, std::optional<int64_t> axis) {
  const Shifted steps = shifted_input(b, call, position, position + 2, axis);
  return {steps, along_axis(b, call.input(position + 1), b.rank(steps.values), axis)};
}

Value dequantize(Builder& b, const Quantized& x) {
  if (is_float(b.dtype(x.steps.values))) fail(ErrorKind::InvalidModel, "a quantised tensor must hold integers");
  const Dims shape = b.shape(x.steps.values);
  return ir::elementwise(
      b, {x.steps.values, stretch(b, x.steps.zero, shape, "the zero point"), stretch(b, x.scale, shape, "the scale")},
      [](Scalars in) { return (real(in[0]) - real(in[1])) * real(in[2]); });
}

Value quantize(Builder& b, Value x, Value scale, Value zero) {
  if (is_float(b.dtype(zero))) fail(ErrorKind::InvalidModel, "a zero point must be an integer");
  const Dims shape = b.shape(x);
  return ir::elementwise(
      b, {x, stretch(b, scale, shape, "the scale"), stretch(b, zero, shape, "the zero point")},
      [](Scalars in) { return cast(apply(Op::Round, real(in[0]) / real(in[1])) + real(in[2]), in[2].type()); });
}

Value quantize_output(Builder& b, Call& call, Value x, size_t position, DType dtype) {
  const Value scale = as_scalar(b, call.input(position), "the result's scale");
  if (!call.has_input(position + 1)) return quantize(b, x, scale, ir::fill(b, {}, 0, dtype));
  return quantize(b, x, scale, as_scalar(b, call.input(position + 1), "the result's zero point"));
}

Quantized quantize_dynamically(Builder& b, Value x) {
  // Both ends of the range are one maximum, of x and of -x. Taking it by rows first spreads it over the GPU.
  const int rank = b.rank(x);
  Value ends = b.map(joined({{2}, b.shape(x)}), [&](MapBuilder& m, const Dims& index) {
    const Scalar element = real(m.load(x, part(index, 1)));
    return select(m.condition(less(0, index[0])), element, -element);
  });
  if (rank > 1) ends = ir::reduce(b, Op::Max, ends, {rank});
  ends = ir::reduce(b, Op::Max, ends, axis_range(1, rank + 1));

  const auto end = [&](MapBuilder& m, int side) {
    return apply(Op::Max, m.load(ends, with(Dims(rank + 1), 0, side)), 0.0);
  };
  const auto step = [&](MapBuilder& m) {
    const Scalar range = end(m, 1) + end(m, 0);
    return select(apply(Op::Equal, range, 0.0), constant_like(range, 1), range / 255.0);
  };
  const auto zero = [&](MapBuilder& m) { return cast(apply(Op::Round, end(m, 0) / step(m)), DType::UInt8); };
  // Each element works both out again, which is cheaper than two more kernels.
  const Value values = b.map(b.shape(x), [&](MapBuilder& m, const Dims& index) {
    return cast(apply(Op::Round, real(m.load(x, index)) / step(m)) + real(zero(m)), DType::UInt8);
  });
  return {{values, b.map({}, [&](MapBuilder& m, const Dims&) { return zero(m); })},
          b.map({}, [&](MapBuilder& m, const Dims&) { return step(m); })};
}

Value scale_sums(Builder& b, Value sums, Value x_scale, Value weight_scale) {
  const Dims shape = b.shape(sums);
  return ir::elementwise(b, {sums, stretch(b, x_scale, shape, "a scale"), stretch(b, weight_scale, shape, "a scale")},
                         [](Scalars in) { return real(in[0]) * (real(in[1]) * real(in[2])); });
}

Value with_channels_first(Builder& b, Call& call, Value x, const std::function<Value(Value)>& compute) {
  const auto rank = static_cast<int>(shape_of_rank(b, x, "the input", 3).size());
  if (!call.flag("channels_last")) return compute(x);
  std::vector<int> there = axis_range(0, rank);
  std::vector<int> back = there;
  std::rotate(there.begin() + 1, there.end() - 1, there.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return ir::transpose(b, compute(ir::transpose(b, x, there)), back);
}

}  // namespace lw::onnx
