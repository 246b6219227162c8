// Matrix products and convolutions of quantised operands.
#include "onnx/operators/quantization.h"
#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

// The axes along which a vector of scales or zero points lies.
constexpr int64_t kRows = -2;
constexpr int64_t kFilters = 0;
std::optional<int64_t> columns_of(const Builder& b, Value matrix) {
  return b.rank(matrix) < 2 ? std::nullopt : std::optional<int64_t>(-1);
}

// Input 1 with its scale and zero point, where those do not follow it.
Quantized weights_input(Builder& b, Call& call, size_t scale_position, size_t zero_position) {
  const std::optional<int64_t> axis = columns_of(b, call.input(1));
  return {shifted_input(b, call, 1, zero_position, axis),
          along_axis(b, call.input(scale_position), b.rank(call.input(1)), axis)};
}

Value without_axis(Builder& b, Value scale, int axis_from_end) {
  const int axis = b.rank(scale) - axis_from_end;
  if (axis < 0) return scale;
  require_equal(b, "a size of a scale", b.shape(scale)[axis], 1);
  return drop_axes(b, scale, {axis});
}

// Attention is fused from products of floats. Any precision holds these numbers exactly.
Value as_reals(Builder& b, const Shifted& x) { return dequantize(b, {x, ir::fill(b, {}, 1, DType::Float32)}); }

bool may_be_attention(const Builder& b, Value right) {
  return b.rank(right) > 2 && b[right].as<ir::Constant>() == nullptr;
}

Value scaled_product(Builder& b, const Quantized& x, const Quantized& weights, bool is_rounded_again = false) {
  // A vector leaves the product without its axis of rows, or of columns.
  const Value x_scale = b.rank(weights.steps.values) == 1 ? without_axis(b, x.scale, 1) : x.scale;
  const Value weight_scale = b.rank(x.steps.values) == 1 ? without_axis(b, weights.scale, 2) : weights.scale;
  return scale_sums(b,
                    is_rounded_again && may_be_attention(b, weights.steps.values)
                        ? ir::matmul(b, as_reals(b, x.steps), as_reals(b, weights.steps))
                        : integer_product(b, x.steps, weights.steps),
                    x_scale, weight_scale);
}

Value add_bias(Builder& b, Call& call, Value y, size_t position) {
  if (!call.has_input(position)) return y;
  return ir::binary(b, Op::Add, y, stretch(b, ir::cast(b, call.input(position), b.dtype(y)), b.shape(y), "the bias"));
}

Value lower_matmul_integer(Builder& b, Call& call) {
  const Shifted x = shifted_input(b, call, 0, 2, kRows);
  return integer_product(b, x, shifted_input(b, call, 1, 3, columns_of(b, call.input(1))));
}

Value lower_linear_matmul(Builder& b, Call& call) {
  const Quantized x = quantized_input(b, call, 0, kRows);
  const Value y = scaled_product(b, x, quantized_input(b, call, 3, columns_of(b, call.input(3))), true);
  return quantize(b, y, along_axis(b, call.input(6), b.rank(y), kRows), along_axis(b, call.input(7), b.rank(y), kRows));
}

Value lower_matmul_integer_to_float(Builder& b, Call& call) {
  // ONNX Runtime's optimiser cannot tell the two scales apart, so a vector in either place is for the columns.
  const Quantized x{shifted_input(b, call, 0, 4), along_axis(b, call.input(2), b.rank(call.input(0)), -1)};
  return ir::cast(b, add_bias(b, call, scaled_product(b, x, weights_input(b, call, 3, 5)), 6), b.dtype(x.scale));
}

Value lower_dynamic_matmul(Builder& b, Call& call) {
  const Quantized x = quantize_dynamically(b, call.input(0));
  return add_bias(b, call, scaled_product(b, x, weights_input(b, call, 2, 3)), 4);
}

Value lower_quantized_gemm(Builder& b, Call& call) {
  Quantized x = quantized_input(b, call, 0);
  Quantized weights = quantized_input(b, call, 3, -1);
  shape_of_rank(b, x.steps.values, "A", 2, 2);
  shape_of_rank(b, weights.steps.values, "B", 2, 2);
  if (call.flag("transA")) x.steps.values = ir::transpose(b, x.steps.values, {1, 0});
  if (call.flag("transB")) weights.steps.values = ir::transpose(b, weights.steps.values, {1, 0});
  const Value sums = add_bias(b, call, integer_product(b, x.steps, weights.steps), 6);
  const Value y = scale_by(b, scale_sums(b, sums, x.scale, weights.scale), call.real("alpha", 1));
  return call.has_input(7) ? quantize_output(b, call, y, 7, b.dtype(x.steps.values)) : y;
}

Value convolve(Builder& b, Call& call, const Shifted& x, const Shifted& weights) {
  const ir::Window window =
      read_padded_window(call, kernel_sizes(b, call, x.values, weights.values), b.shape(x.values));
  return integer_product(b, x, weights, Convolution{window, check_positive("group", call.integer("group", 1))});
}

Value lower_conv_integer(Builder& b, Call& call) {
  const Shifted x = shifted_input(b, call, 0, 2);
  return convolve(b, call, x, shifted_input(b, call, 1, 3, kFilters));
}

Value lower_linear_conv(Builder& b, Call& call) {
  const Quantized x = quantized_input(b, call, 0);
  const Shifted weights = shifted_input(b, call, 3, 5, kFilters);
  const Value y = with_channels_first(b, call, x.steps.values, [&](Value images) {
    Value sums = convolve(b, call, {images, x.steps.zero}, weights);
    if (call.has_input(8))
      sums = ir::binary(b, Op::Add, sums, per_channel(b, call.input(8), b.shape(sums), "the bias"));
    return scale_sums(b, sums, x.scale, along_axis(b, call.input(4), b.rank(sums), 1));
  });
  return quantize_output(b, call, y, 6, b.dtype(x.steps.values));
}

constexpr Operator kQuantizedProductOperators[] = {
    {"ConvInteger", lower_conv_integer},
    {"MatMulInteger", lower_matmul_integer},
    {"QLinearConv", lower_linear_conv},
    {"QLinearMatMul", lower_linear_matmul},
    {"DynamicQuantizeMatMul", lower_dynamic_matmul, kMicrosoft},
    {"MatMulIntegerToFloat", lower_matmul_integer_to_float, kMicrosoft},
    {"QGemm", lower_quantized_gemm, kMicrosoft},
    {"QLinearConv", lower_linear_conv, kMicrosoft},
};

}  // namespace

Family quantized_product_operators() { return kQuantizedProductOperators; }

}  // namespace lw::onnx
