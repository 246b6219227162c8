#include "onnx/operators/activation.h"

#include <cmath>
#include <numbers>

#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

Scalar if_negative(Scalar x, Scalar negative, Scalar otherwise) {
  return select(apply(Op::Less, x, 0.0), negative, otherwise);
}

Scalar clamp_to_unit(Scalar x) { return apply(Op::Min, apply(Op::Max, x, 0.0), 1.0); }

// log(1 + exp(x)), in a form that cannot overflow.
Scalar softplus(Scalar x) { return apply(Op::Max, x, 0.0) + apply(Op::Log1p, apply(Op::Exp, -apply(Op::Abs, x))); }

Scalar softsign(Scalar x) { return x / (1.0 + apply(Op::Abs, x)); }

Scalar mish(Scalar x) { return x * apply(Op::Tanh, softplus(x)); }

Scalar hard_swish(Scalar x) { return x * clamp_to_unit(x * (1.0 / 6) + 0.5); }

Scalar gelu(Scalar x) { return x * 0.5 * (1.0 + apply(Op::Erf, x * (1 / std::numbers::sqrt2))); }

Scalar tanh_gelu(Scalar x) {
  return x * 0.5 * (1.0 + apply(Op::Tanh, (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)));
}

template <Scalar (*formula)(Scalar)>
Value lower_formula(Builder& b, Call& call) {
  return map_widened(b, call.input(0), formula);
}

template <Scalar (*formula)(Scalar)>
Value lower_biased(Builder& b, Call& call) {
  const Value x = call.input(0);
  return map_widened(b, call.has_input(1) ? ir::binary(b, Op::Add, x, call.input(1)) : x, formula);
}

Value lower_relu(Builder& b, Call& call) {
  return ir::elementwise(b, {call.input(0)}, [](Scalars in) { return apply(Op::Max, in[0], 0.0); });
}

Value lower_leaky_relu(Builder& b, Call& call) {
  const double alpha = call.real("alpha", 0.01);
  return map_widened(b, call.input(0), [&](Scalar x) { return if_negative(x, x * alpha, x); });
}

Value lower_prelu(Builder& b, Call& call) {
  return ir::elementwise(b, {call.input(0), call.input(1)},
                         [](Scalars in) { return if_negative(in[0], in[0] * in[1], in[0]); });
}

Value lower_thresholded_relu(Builder& b, Call& call) {
  const double alpha = call.real("alpha", 1);
  return map_widened(b, call.input(0),
                     [&](Scalar x) { return select(apply(Op::Less, alpha, x), x, constant_like(x, 0)); });
}

Value lower_elu(Builder& b, Call& call) {
  const double alpha = call.real("alpha", 1);
  return map_widened(b, call.input(0), [&](Scalar x) { return if_negative(x, apply(Op::Expm1, x) * alpha, x); });
}

Value lower_celu(Builder& b, Call& call) {
  const double alpha = call.real("alpha", 1);
  return map_widened(b, call.input(0),
                     [&](Scalar x) { return if_negative(x, apply(Op::Expm1, x / alpha) * alpha, x); });
}

Value lower_selu(Builder& b, Call& call) {
  const double alpha = call.real("alpha", 1.6732632423543772);
  const double gamma = call.real("gamma", 1.0507009873554805);
  return map_widened(b, call.input(0),
                     [&](Scalar x) { return if_negative(x, apply(Op::Expm1, x) * alpha, x) * gamma; });
}

Value lower_hard_sigmoid(Builder& b, Call& call) {
  const double alpha = call.real("alpha", 0.2);
  const double beta = call.real("beta", 0.5);
  return map_widened(b, call.input(0), [&](Scalar x) { return clamp_to_unit(x * alpha + beta); });
}

Value lower_shrink(Builder& b, Call& call) {
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5);
  return map_widened(b, call.input(0), [&](Scalar given) {
    const Scalar x = is_float(given.type()) ? given : cast(given, DType::Float64);
    return select(apply(Op::Less, x, -threshold), x + bias,
                  select(apply(Op::Less, threshold, x), x - bias, constant_like(x, 0)));
  });
}

Value lower_gelu(Builder& b, Call& call) {
  return map_widened(b, call.input(0), call.choice("approximate", {"none", "tanh"}) == "tanh" ? tanh_gelu : gelu);
}

Value swish(Builder& b, Value input, double alpha) {
  return map_widened(b, input, [&](Scalar x) { return x * apply(Op::Sigmoid, x * alpha); });
}

Value lower_swish(Builder& b, Call& call) { return swish(b, call.input(0), call.real("alpha", 1)); }

Value lower_quick_gelu(Builder& b, Call& call) { return swish(b, call.input(0), call.real("alpha", 1.702)); }

Value lower_swiglu(Builder& b, Call& call) { return ir::binary(b, Op::Mul, lower_swish(b, call), call.input(1)); }

constexpr Operator kActivationOperators[] = {
    {"Celu", lower_celu},
    {"Elu", lower_elu},
    {"Gelu", lower_gelu},
    {"HardSigmoid", lower_hard_sigmoid},
    {"HardSwish", lower_formula<hard_swish>},
    {"LeakyRelu", lower_leaky_relu},
    {"Mish", lower_formula<mish>},
    {"PRelu", lower_prelu},
    {"Relu", lower_relu},
    {"Selu", lower_selu},
    {"Shrink", lower_shrink},
    {"Softplus", lower_formula<softplus>},
    {"Softsign", lower_formula<softsign>},
    {"SwiGLU", lower_swiglu},
    {"Swish", lower_swish},
    {"ThresholdedRelu", lower_thresholded_relu},
    {"BiasGelu", lower_biased<gelu>, kMicrosoft},
    {"FastGelu", lower_biased<tanh_gelu>, kMicrosoft},
    {"Gelu", lower_formula<gelu>, kMicrosoft},
    {"QuickGelu", lower_quick_gelu, kMicrosoft},
};

}  // namespace

Value activate(Builder& b, Value x, std::string_view name, const std::vector<float>& parameters) {
  const auto is = [&](std::string_view known, size_t count) { return name == known && parameters.size() == count; };
  return map_widened(b, x, [&](Scalar v) {
    if (is("Relu", 0)) return apply(Op::Max, v, 0.0);
    if (is("Sigmoid", 0)) return apply(Op::Sigmoid, v);
    if (is("Tanh", 0)) return apply(Op::Tanh, v);
    if (is("Softplus", 0)) return softplus(v);
    if (is("Softsign", 0)) return softsign(v);
    if (is("HardSwish", 0)) return hard_swish(v);
    if (is("LeakyRelu", 1)) return if_negative(v, v * parameters[0], v);
    if (is("HardSigmoid", 2)) return clamp_to_unit(v * parameters[0] + parameters[1]);
    if (is("Clip", 2)) return apply(Op::Min, apply(Op::Max, v, parameters[0]), parameters[1]);
    fail(ErrorKind::Unsupported, "the activation {} with {} parameters is not supported", quote(name),
         parameters.size());
  });
}

Value log_softmax(Builder& b, Value x, const std::vector<int>& axes) {
  const Value wide = widen(b, x);
  const Value shifted = ir::binary(b, Op::Sub, wide, ir::reduce(b, Op::Max, wide, axes));
  const Value total = ir::reduce(b, Op::Add, ir::unary(b, Op::Exp, shifted), axes);
  return ir::cast(b, ir::binary(b, Op::Sub, shifted, ir::unary(b, Op::Log, total)), b.dtype(x));
}

Family activation_operators() { return kActivationOperators; }

}  // namespace lw::onnx
