// Pointwise arithmetic, comparisons, logic and casts.
#include <algorithm>
#include <cmath>

#include "base/half.h"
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
  const std::vector<Value> inputs = call.all_inputs();
  Value sum = widen(b, inputs.front());
  for (size_t i = 1; i < inputs.size(); ++i) sum = ir::binary(b, Op::Add, sum, widen(b, inputs[i]));
  return ir::elementwise(
      b, {sum}, [&](Scalars in) { return cast(in[0] / static_cast<double>(inputs.size()), b.dtype(inputs.front())); });
}

// Until opset 13, it also takes integers.
Value lower_erf(Builder& b, Call& call) {
  const Value x = call.input(0);
  if (is_float(b.dtype(x))) return ir::unary(b, Op::Erf, x);
  return ir::cast(b, ir::unary(b, Op::Erf, ir::cast(b, x, DType::Float64)), b.dtype(x));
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
  if (std::abs(exponent) == 0.5) {
    // Unlike a square root, a power is positive at -0 and at minus infinity.
    const Scalar root = apply(Op::Sqrt, select(apply(Op::Equal, x, -kInfinity), -x, x + 0.0));
    return exponent > 0 ? root : 1.0 / root;
  }
  if (exponent == -1) return 1.0 / x;
  if (exponent == -2) return 1.0 / (x * x);
  return std::nullopt;
}

// A type that holds both operands. Even the last bit of a whole exponent matters, since it decides the sign.
DType power_type(DType base, DType exponent, std::optional<double> known_exponent) {
  if (!is_float(base)) return is_float(exponent) ? DType::Float64 : DType::Int64;
  const bool fits = is_float(exponent) || (known_exponent && std::abs(*known_exponent) <= 0x1p24);
  return fits ? widened(base) : DType::Float64;
}

Value lower_pow(Builder& b, Call& call) {
  const std::optional<Tensor> known = b.known_tensor(call.input(1));
  const auto exponent = known && known->count() == 1 ? std::optional(to_doubles(*known).front()) : std::nullopt;
  return ir::elementwise(b, {call.input(0), call.input(1)}, [&](Scalars in) {
    if (const auto power = exponent ? cheap_power(in[0], *exponent) : std::nullopt) return *power;
    const DType working = power_type(in[0].type(), in[1].type(), exponent);
    return cast(apply(Op::Pow, cast(in[0], working), cast(in[1], working)), in[0].type());
  });
}

// Allowing for a negative dividend triples the formula of a size such as (height - 1) / 2, and hides that it equals
// what a convolution leaves.
std::optional<Value> divide_sizes(Builder& b, Value dividend, Value divisor,
                                  Expr (*formula)(const Expr&, const Expr&)) {
  const auto number_of = [&](Value x) {
    const std::optional<Dims> known = ir::product(b.shape(x)) == 1 ? b.known_integers(x) : std::nullopt;
    return known ? std::optional(known->front()) : std::nullopt;
  };
  const std::optional<Expr> x = number_of(dividend);
  const std::optional<Expr> y = number_of(divisor);
  if (!x || !y || b.dtype(dividend) != b.dtype(divisor)) return std::nullopt;
  const Expr are_sizes = less_equal(0, *x) * less_equal(0, *y);
  if (are_sizes.constant() || !b.agree_on_trials(less(0, *x) * less(0, *y), 1, Builder::Trials::EqualSizes) ||
      !b.may_assume(are_sizes))
    return std::nullopt;
  b.require(are_sizes, "the sizes {} and {} must not be negative", {*x, *y});
  const Dims shape(std::max(b.rank(dividend), b.rank(divisor)), 1);
  return b.map(shape, [&](MapBuilder& m, const Dims&) { return m.index(formula(*x, *y), b.dtype(dividend)); });
}

// A formula of the dividend and the divisor, and the same for sizes. An integer divisor of zero fails its request.
Value divide(Builder& b, Call& call, Expr (*of_sizes)(const Expr&, const Expr&), Scalar (*formula)(Scalar, Scalar)) {
  const Value divisor = call.input(1);
  const std::string message = text("an integer is divided by zero: \"{}\" holds a 0", call.input_name(1));
  std::optional<int> check;
  if (const std::optional<Dims> known = b.known_integers(divisor); known && std::ranges::count(*known, 0) == 0) {
    for (const Expr& size : *known) {
      if (!size.constant()) b.require(1 - equal(size, 0), message);
    }
  } else if (!is_float(b.dtype(divisor))) {
    check = b.add_check(message);
  }
  if (const std::optional<Value> size = divide_sizes(b, call.input(0), divisor, of_sizes)) return *size;
  return ir::elementwise(b, {call.input(0), divisor}, [&](Scalars in) {
    if (!check) return formula(in[0], in[1]);
    return formula(in[0], in[1].builder->checked(in[1], apply(Op::Not, apply(Op::Equal, in[1], 0.0)), *check));
  });
}

Value lower_div(Builder& b, Call& call) {
  return divide(b, call, ir::floor_div, [](Scalar x, Scalar y) { return x / y; });
}

Value lower_mod(Builder& b, Call& call) {
  if (call.flag("fmod")) return divide(b, call, ir::mod, [](Scalar x, Scalar y) { return apply(Op::Rem, x, y); });
  return divide(b, call, ir::mod, [](Scalar x, Scalar y) {
    const Scalar rest = apply(Op::Rem, x, y);
    const Scalar has_wrong_sign =
        select(apply(Op::Less, y, 0.0), apply(Op::Less, 0.0, rest), apply(Op::Less, rest, 0.0));
    return select(has_wrong_sign, rest + y, rest);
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

double largest_finite(DType type) {
  if (type == DType::Float16) return Half::kLargest;
  if (type == DType::BFloat16) return BHalf::kLargest;
  return type == DType::Float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

Value lower_clip(Builder& b, Call& call) {
  Value x = call.input(0);
  const DType dtype = b.dtype(x);
  const auto limit = [&](Op op, std::string_view name, size_t position, double fallback) {
    if (call.has_input(position)) {
      x = ir::binary(b, op, x, as_scalar(b, call.input(position), name));
    } else if (is_float(dtype) || call.has(name)) {
      x = ir::binary(b, op, x, ir::fill(b, {}, call.opset() < 11 ? call.real(name, fallback) : fallback, dtype));
    }
  };
  // A bound that is left out is the last finite number of its type, so it still clips an infinity.
  const double largest = largest_finite(call.opset() < 11 ? DType::Float32 : dtype);
  limit(Op::Max, "min", 1, -largest);
  limit(Op::Min, "max", 2, largest);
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
  // ONNX leaves a float out of range undefined. ONNX Runtime and NumPy reach a narrow integer through int32, and wrap.
  if (is_float(b.dtype(x)) && !is_float(dtype) && dtype != DType::Bool && size_of(dtype) < sizeof(int32_t))
    x = ir::cast(b, x, DType::Int32);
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
    {"Div", lower_div},
    {"Equal", lower_binary<Op::Equal>},
    {"Erf", lower_erf},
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
