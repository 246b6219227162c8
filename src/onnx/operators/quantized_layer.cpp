// Quantising and dequantising, and the operators that do both around a float operator.
#include "onnx/operators/activation.h"
#include "onnx/operators/narrow_quantization.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

// The scale or zero point of QuantizeLinear or DequantizeLinear: for the tensor, along an axis, or in blocks along it.
Value linear_parameter(Builder& b, Call& call, Value parameter) {
  const Dims shape = call.narrow_inputs.contains(0) ? call.narrow_inputs.at(0).shape : b.shape(call.input(0));
  const auto rank = static_cast<int>(shape.size());
  const int64_t given_axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (block == 0 || ir::product(b.shape(parameter)) == 1) {
    return along_axis(b, parameter, rank, b.rank(parameter) == 1 ? std::optional(given_axis) : std::nullopt);
  }
  return by_blocks(b, parameter, shape, to_axis(given_axis, rank), check_positive("block_size", block));
}

// In these attributes, 0 says the same as leaving them out.
DType type_attribute(Call& call, std::string_view name, DType fallback) {
  return call.integer(name, 0) == 0 ? fallback : call.dtype(name);
}

Value linear_zero(Builder& b, Call& call, DType dtype) {
  return call.has_input(2) ? linear_parameter(b, call, call.input(2)) : ir::fill(b, {}, 0, dtype);
}

// The codes of a zero point of a narrow type, in their own shape.
std::optional<Value> narrow_zero(Builder& b, Call& call, DType dtype) {
  const auto zero = call.narrow_inputs.find(2);
  if (call.has_input(2) || (zero != call.narrow_inputs.end() && zero->second.dtype != dtype))
    fail(ErrorKind::InvalidModel, "the zero point must be {}", name_of(dtype));
  return zero == call.narrow_inputs.end() ? std::nullopt : std::optional(unpacked_codes(b, zero->second));
}

// The scale and the zero point's codes, for each element.
std::pair<Value, Value> narrow_grid(Builder& b, Call& call, const Dims& shape, DType dtype) {
  const std::optional<Value> zero = narrow_zero(b, call, dtype);
  const Value scales = stretch(b, linear_parameter(b, call, call.input(1)), shape, "the scale");
  return {scales, stretch(b, zero ? linear_parameter(b, call, *zero) : ir::fill(b, {}, 0, DType::UInt8), shape,
                          "the zero point")};
}

std::optional<DType> narrow_result_type(Call& call) {
  const std::optional<DType> named = any_dtype_from_code(call.integer("output_dtype", 0));
  if (named) return is_narrow(*named) ? named : std::nullopt;
  return call.narrow_inputs.contains(2) ? std::optional(call.narrow_inputs.at(2).dtype) : std::nullopt;
}

Value dequantize_narrow_input(Builder& b, Call& call, const NarrowValue& x) {
  const Value scale = call.input(1);
  const DType dtype = type_attribute(call, "output_dtype", b.dtype(scale));
  const auto [scales, zeros] = narrow_grid(b, call, x.shape, x.dtype);
  const int64_t block = call.integer("block_size", 0);
  if (block > 0 && dtype == b.dtype(scale) && x.shape.size() == 2) {
    const std::optional<Value> zero = narrow_zero(b, call, x.dtype);
    const bool is_alike = !zero || b.shape(*zero) == b.shape(scale);
    if (const auto weights =
            is_alike ? as_block_weights(b, x, scale, zero, to_axis(call.integer("axis", 1), 2), block) : std::nullopt)
      return *weights;
  }
  return dequantize_narrow(b, x, scales, zeros, dtype);
}

Value lower_quantize_linear(Builder& b, Call& call) {
  const bool saturates = call.flag("saturate", true);
  if (type_attribute(call, "precision", DType::Float32) != DType::Float32) {
    fail(ErrorKind::Unsupported, "a precision other than float32 is not supported");
  }
  if (const std::optional<DType> narrow = narrow_result_type(call)) {
    const auto [scale, zero] = narrow_grid(b, call, b.shape(call.input(0)), *narrow);
    return call.narrow_output.emplace(quantize_narrow(b, call.input(0), scale, zero, *narrow, saturates)).value;
  }
  if (!call.narrow_inputs.empty()) fail(ErrorKind::InvalidModel, "its inputs' types do not suit output_dtype");
  const Value zero = linear_zero(b, call, type_attribute(call, "output_dtype", DType::UInt8));
  return quantize(b, call.input(0), linear_parameter(b, call, call.input(1)), zero);
}

Value lower_dequantize_linear(Builder& b, Call& call) {
  if (call.narrow_inputs.contains(0)) return dequantize_narrow_input(b, call, call.narrow_inputs.at(0));
  if (!call.narrow_inputs.empty()) fail(ErrorKind::InvalidModel, "the zero point must have the input's type");
  const Value x = call.input(0);
  const Value scale = linear_parameter(b, call, call.input(1));
  const Value y = dequantize(b, {{x, linear_zero(b, call, b.dtype(x))}, scale});
  return ir::cast(b, y, type_attribute(call, "output_dtype", b.dtype(scale)));
}

Value lower_dynamic_quantize_linear(Builder& b, Call& call) {
  const Quantized y = quantize_dynamically(b, call.input(0));
  call.set_output(1, y.scale);
  call.set_output(2, y.steps.zero);
  return y.steps.values;
}

Value real_input(Builder& b, Call& call, size_t position) { return dequantize(b, quantized_input(b, call, position)); }

template <Op op>
Value lower_binary(Builder& b, Call& call) {
  const Value left = real_input(b, call, 0);
  return quantize_output(b, call, ir::binary(b, op, left, real_input(b, call, 3)), 6, b.dtype(call.input(0)));
}

template <Value (*compute)(Builder&, Call&, Value)>
Value lower_unary(Builder& b, Call& call) {
  return quantize_output(b, call, compute(b, call, real_input(b, call, 0)), 3, b.dtype(call.input(0)));
}

Value sigmoid(Builder& b, Call& /*call*/, Value x) { return ir::unary(b, Op::Sigmoid, x); }

Value leaky_relu(Builder& b, Call& call, Value x) {
  return activate(b, x, "LeakyRelu", {static_cast<float>(call.real("alpha", 0.01))});
}

Value softmax(Builder& b, Call& call, Value x) {
  const int axis = to_axis(call.integer("axis", -1), b.rank(x));
  return ir::softmax(b, x, axis_range(axis, call.integer("opset") < 13 ? b.rank(x) : axis + 1));
}

Value window_mean(Builder& b, Call& call, Value x) {
  return with_channels_first(b, call, x, [&](Value images) { return average_pool(b, call, images, true); });
}

Value global_mean(Builder& b, Call& call, Value x) {
  return with_channels_first(b, call, x, [&](Value images) { return ir::mean(b, images, axis_range(2, b.rank(x))); });
}

Value lower_concat(Builder& b, Call& call) {
  std::vector<Value> parts{real_input(b, call, 2)};
  for (size_t position = 5; call.has_input(position); position += 3) parts.push_back(real_input(b, call, position));
  const Value y = ir::concat(b, parts, to_axis(call.integer("axis"), b.rank(parts[0])));
  return quantize_output(b, call, y, 0, b.dtype(call.input(2)));
}

Value lower_where(Builder& b, Call& call) {
  const Value y = ir::elementwise(b, {call.input(0), real_input(b, call, 1), real_input(b, call, 4)},
                                  [](Scalars in) { return select(in[0], in[1], in[2]); });
  return quantize_output(b, call, y, 7, b.dtype(call.input(1)));
}

constexpr Operator kQuantizedLayerOperators[] = {
    {"DequantizeLinear", lower_dequantize_linear},
    {"DynamicQuantizeLinear", lower_dynamic_quantize_linear},
    {"QuantizeLinear", lower_quantize_linear},
    {"DequantizeLinear", lower_dequantize_linear, kMicrosoft},
    {"QLinearAdd", lower_binary<Op::Add>, kMicrosoft},
    {"QLinearAveragePool", lower_unary<window_mean>, kMicrosoft},
    {"QLinearConcat", lower_concat, kMicrosoft},
    {"QLinearGlobalAveragePool", lower_unary<global_mean>, kMicrosoft},
    {"QLinearLeakyRelu", lower_unary<leaky_relu>, kMicrosoft},
    {"QLinearMul", lower_binary<Op::Mul>, kMicrosoft},
    {"QLinearSigmoid", lower_unary<sigmoid>, kMicrosoft},
    {"QLinearSoftmax", lower_unary<softmax>, kMicrosoft},
    {"QLinearWhere", lower_where, kMicrosoft},
    {"QuantizeLinear", lower_quantize_linear, kMicrosoft},
};

}  // namespace

Family quantization_operators() { return kQuantizedLayerOperators; }

}  // namespace lw::onnx
