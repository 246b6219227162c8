// Pointwise arithmetic, comparisons, logic and casts.
#include "onnx/float_sizes.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

template <Op op>
Value lower_unary(Builder& b, Call& call) {
  return ir::unary(b, op, call.input(0));
}

template <Op op>
Value lower_binary(Builder& b, Call& call) {
  return ir::binary(b, op, call.input(0), call.input(1));
}

template <Op op>
Value lower_swapped(Builder& b, Call& call) {
  return ir::binary(b, op, call.input(1), call.input(0));
}

template <Op op>
Value lower_variadic(Builder& b, Call& call) {
  const std::vector<Value> inputs = call.all_inputs();
  Value result = inputs.front();
  for (size_t i = 1; i < inputs.size(); ++i) result = ir::binary(b, op, result, inputs[i]);
  return result;
}

Value lower_mean(Builder& b, Call& call) {
  const auto count = static_cast<double>(call.all_inputs().size());
  return map_widened(b, lower_variadic<Op::Add>(b, call), [&](Scalar sum) { return sum / count; });
}

Value lower_reciprocal(Builder& b, Call& call) {
  return ir::elementwise(b, {call.input(0)}, [](Scalars in) { return 1.0 / in[0]; });
}

Value lower_sign(Builder& b, Call& call) {
  return ir::elementwise(b, {call.input(0)}, [](Scalars in) {
    const Scalar x = in[0];
    // Zero and NaN stay.
    return select(apply(Op::Less, 0.0, x), constant_like(x, 1),
                  select(apply(Op::Less, x, 0.0), constant_like(x, -1), x));
  });
}

Value lower_is_inf(Builder& b, Call& call) {
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  return ir::elementwise(b, {call.input(0)}, [&](Scalars in) {
    if (negative && positive) return apply(Op::Equal, apply(Op::Abs, in[0]), kInfinity);
    if (negative || positive) return apply(Op::Equal, in[0], negative ? -kInfinity : kInfinity);
    return in[0].builder->constant(0.0, DType::Bool);
  });
}

std::optional<Scalar> cheap_power(Scalar x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (!is_float(x.type())) return std::nullopt;
  if (exponent == 0.5) return apply(Op::Sqrt, x);
  if (exponent == -0.5) return 1.0 / apply(Op::Sqrt, x);
  if (exponent == -1) return 1.0 / x;
  if (exponent == -2) return 1.0 / (x * x);
  return std::nullopt;
}

Value lower_pow(Builder& b, Call& call) {
  const std::optional<Tensor> known = b.known_tensor(call.input(1));
  return ir::elementwise(b, {call.input(0), call.input(1)}, [&](Scalars in) {
    if (known && known->count() == 1) {
      if (const auto power = cheap_power(in[0], to_doubles(*known).front())) return *power;
    }
    const DType base = in[0].type();
    const DType working = !is_float(base) && is_float(in[1].type()) ? DType::Float64 : widened(base);
    return cast(apply(Op::Pow, cast(in[0], working), cast(in[1], working)), base);
  });
}

Value lower_mod(Builder& b, Call& call) {
  if (call.flag("fmod")) return lower_binary<Op::Rem>(b, call);
  return ir::elementwise(b, {call.input(0), call.input(1)}, [](Scalars in) {
    const Scalar rest = apply(Op::Rem, in[0], in[1]);
    const Scalar has_wrong_sign =
        select(apply(Op::Less, in[1], 0.0), apply(Op::Less, 0.0, rest), apply(Op::Less, rest, 0.0));
    return select(has_wrong_sign, rest + in[1], rest);
  });
}

Value lower_bit_shift(Builder& b, Call& call) {
  const Op op = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::ShiftLeft : Op::ShiftRight;
  return ir::elementwise(b, {call.input(0), call.input(1)}, [&](Scalars in) {
    const auto last_bit = static_cast<double>(8 * size_of(in[0].type()) - 1);
    const Scalar fits = apply(Op::And, apply(Op::LessEqual, 0.0, in[1]), apply(Op::LessEqual, in[1], last_bit));
    const bool extends_sign = op == Op::ShiftRight && is_signed_integer(in[0].type());
    return select(fits, apply(op, in[0], in[1]), extends_sign ? apply(op, in[0], last_bit) : constant_like(in[0], 0));
  });
}

Value lower_where(Builder& b, Call& call) {
  return ir::elementwise(b, {call.input(0), call.input(1), call.input(2)},
                         [](Scalars in) { return select(in[0], in[1], in[2]); });
}

Value lower_clip(Builder& b, Call& call) {
  Value x = call.input(0);
  const auto limit = [&](Op op, std::string_view name, size_t position) {
    if (call.opset() < 11 && call.has(name)) x = ir::binary(b, op, x, ir::fill(b, {}, call.real(name), b.dtype(x)));
    if (call.has_input(position)) x = ir::binary(b, op, x, as_scalar(b, call.input(position), name));
  };
  limit(Op::Max, "min", 1);
  limit(Op::Min, "max", 2);
  return x;
}

Value convert(Builder& b, Call& call, DType dtype) {
  // These concern only 8-bit floats.
  call.ignore("saturate");
  call.ignore("round_mode");
  Value x = call.input(0);
  if (is_float(b.dtype(x)) && (dtype == DType::Int64 || dtype == DType::Int32)) {
    if (const auto sizes = truncated_numbers(b, x)) x = ir::integers(b, *sizes, b.shape(x));
  }
  return ir::cast(b, x, dtype);
}

Value lower_cast(Builder& b, Call& call) { return convert(b, call, call.dtype("to")); }

Value lower_cast_like(Builder& b, Call& call) { return convert(b, call, b.dtype(call.input(1))); }

constexpr Operator kArithmeticOperators[] = {
    {"Abs", lower_unary<Op::Abs>},
    {"Acos", lower_unary<Op::Acos>},
    {"Acosh", lower_unary<Op::Acosh>},
    {"Add", lower_binary<Op::Add>},
    {"And", lower_binary<Op::And>},
    {"Asin", lower_unary<Op::Asin>},
    {"Asinh", lower_unary<Op::Asinh>},
    {"Atan", lower_unary<Op::Atan>},
    {"Atanh", lower_unary<Op::Atanh>},
    {"BitShift", lower_bit_shift},
    {"BitwiseAnd", lower_binary<Op::And>},
    {"BitwiseNot", lower_unary<Op::Not>},
    {"BitwiseOr", lower_binary<Op::Or>},
    {"BitwiseXor", lower_binary<Op::Xor>},
    {"Cast", lower_cast},
    {"CastLike", lower_cast_like},
    {"Ceil", lower_unary<Op::Ceil>},
    {"Clip", lower_clip},
    {"Cos", lower_unary<Op::Cos>},
    {"Cosh", lower_unary<Op::Cosh>},
    {"Div", lower_binary<Op::Div>},
    {"Equal", lower_binary<Op::Equal>},
    {"Erf", lower_unary<Op::Erf>},
    {"Exp", lower_unary<Op::Exp>},
    {"Floor", lower_unary<Op::Floor>},
    {"Greater", lower_swapped<Op::Less>},
    {"GreaterOrEqual", lower_swapped<Op::LessEqual>},
    {"IsInf", lower_is_inf},
    {"IsNaN", lower_unary<Op::IsNan>},
    {"Less", lower_binary<Op::Less>},
    {"LessOrEqual", lower_binary<Op::LessEqual>},
    {"Log", lower_unary<Op::Log>},
    {"Max", lower_variadic<Op::Max>},
    {"Mean", lower_mean},
    {"Min", lower_variadic<Op::Min>},
    {"Mod", lower_mod},
    {"Mul", lower_binary<Op::Mul>},
    {"Neg", lower_unary<Op::Neg>},
    {"Not", lower_unary<Op::Not>},
    {"Or", lower_binary<Op::Or>},
    {"Pow", lower_pow},
    {"Reciprocal", lower_reciprocal},
    {"Round", lower_unary<Op::Round>},
    {"Sigmoid", lower_unary<Op::Sigmoid>},
    {"Sign", lower_sign},
    {"Sin", lower_unary<Op::Sin>},
    {"Sinh", lower_unary<Op::Sinh>},
    {"Sqrt", lower_unary<Op::Sqrt>},
    {"Sub", lower_binary<Op::Sub>},
    {"Sum", lower_variadic<Op::Add>},
    {"Tan", lower_unary<Op::Tan>},
    {"Tanh", lower_unary<Op::Tanh>},
    {"Where", lower_where},
    {"Xor", lower_binary<Op::Xor>},
};

}  // namespace

Family arithmetic_operators() { return kArithmeticOperators; }

}  // namespace lw::onnx
