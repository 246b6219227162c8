#include "onnx/float_sizes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/document.h"

namespace lw::onnx {
namespace {

using ir::Expr;
using ir::Op;

struct Fraction {
  Expr numerator;
  int64_t denominator = 1;  // positive
  bool is_rounded = false;  // the float only approximates it, so further arithmetic could land on another integer
};

constexpr int64_t kLargestDenominator = 1024;

std::optional<Fraction> from_real(double value) {
  if (!(std::abs(value) <= 0x1p24)) return std::nullopt;
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (scaled == std::floor(scaled)) return Fraction{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

// Whether a float of `type` holds the numerator. Its power of two costs no digits, and 18 of float32's 24 bits are left
// for the sizes; the kernel computes what needs more, and rounds as the model expects.
bool is_exact_in(DType type, const Expr& numerator) {
  const double largest_factor = type == DType::Float32 ? 0x1p6 : 0x1p22;
  int64_t common = numerator.constant_term();
  double factors = 0;
  for (const ir::Term& term : numerator.terms()) {
    const auto is_square = [](const ir::AtomPtr& a, const ir::AtomPtr& b) { return same_atom(*a, *b); };
    if (type == DType::Float32 && std::ranges::adjacent_find(term.factors, is_square) != term.factors.end())
      return false;
    common = std::gcd(common, term.coefficient);
    factors += std::abs(static_cast<double>(term.coefficient));
  }
  factors += std::abs(static_cast<double>(numerator.constant_term())) / 0x1p18;
  return factors <= largest_factor * static_cast<double>(common & -common);
}

std::optional<Expr> truncate(const Fraction& x) {
  if (x.denominator == 1) return x.numerator;
  const Expr down = floor_div(x.numerator, x.denominator);
  return choose(less(x.numerator, 0), ceil_div(x.numerator, x.denominator), down);
}

std::optional<Fraction> combine(Op op, const Fraction& a, const Fraction& b) {
  if (a.is_rounded || b.is_rounded || a.denominator * b.denominator > kLargestDenominator) return std::nullopt;
  const Expr left = a.numerator * b.denominator;
  const Expr right = b.numerator * a.denominator;
  const int64_t common = a.denominator * b.denominator;
  switch (op) {
    case Op::Add: return Fraction{left + right, common};
    case Op::Sub: return Fraction{left - right, common};
    case Op::Min: return Fraction{min(left, right), common};
    case Op::Max: return Fraction{max(left, right), common};
    case Op::Mul: return Fraction{a.numerator * b.numerator, common};
    case Op::Div: {
      const int64_t divisor = right.constant().value_or(0);
      if (divisor <= 0 || divisor > kLargestDenominator) return std::nullopt;
      if (const auto quotient = exact_div(left, divisor)) return Fraction{*quotient};
      return Fraction{left, divisor, (divisor & (divisor - 1)) != 0};
    }
    default: return std::nullopt;
  }
}

class Follower {
 public:
  explicit Follower(const ir::Builder& b) : b_(b) {}

  // `index` is constant.
  std::optional<Fraction> element(ir::Value value, const ir::Dims& index) {
    const std::optional<int64_t> position = ir::flatten_index(index, b_.shape(value)).constant();
    const std::optional<int64_t> count = ir::product(b_.shape(value)).constant();
    if (!position || !count || *count > kMaxRank || *position < 0 || *position >= *count) return std::nullopt;
    if (!is_float(b_.dtype(value))) {
      const std::optional<ir::Dims> known = b_.known_integers(value);
      // Sentinels such as INT64_MAX would overflow the arithmetic here.
      if (!known || magnitude((*known)[*position], 1) > 0x1p31) return std::nullopt;
      return Fraction{(*known)[*position]};
    }
    if (const auto tensor = b_.known_tensor(value)) return from_real(to_doubles(*tensor)[*position]);
    const auto* map = b_[value].as<ir::Map>();
    if (map == nullptr || is_half(b_.dtype(value))) return std::nullopt;
    return instruction(b_[value], map->body.size() - 1, index);
  }

 private:
  std::optional<Fraction> instruction(const ir::Node& node, int id, const ir::Dims& index) {
    if (--steps_left_ < 0) return std::nullopt;
    const ir::Instruction& step = node.as<ir::Map>()->body[id];
    const auto argument = [&](size_t position) { return instruction(node, step.args[position], index); };
    ir::Dims at;
    for (const Expr& e : step.index) {
      at.push_back(substitute_variables(e, index));
      if (at.back().varies()) return std::nullopt;
    }
    switch (step.op) {
      case Op::Constant: return is_float(step.type) ? from_real(step.constant.real) : Fraction{step.constant.integer};
      case Op::Index: return Fraction{at.front()};
      case Op::Load:
      case Op::Select: {
        const std::optional<Fraction> condition = step.args.empty() ? Fraction{1} : argument(0);
        if (!condition || !condition->numerator.constant()) return std::nullopt;
        const bool holds = condition->numerator != 0;
        if (step.op == Op::Select) return argument(holds ? 1 : 2);
        return holds ? element(node.operands[step.target], at) : Fraction{0};
      }
      default: break;
    }
    if (step.args.empty() || (step.type != DType::Float32 && step.type != DType::Float64)) return std::nullopt;
    const auto if_exact = [&](const std::optional<Fraction>& result) {
      return result && is_exact_in(step.type, result->numerator) ? result : std::nullopt;
    };
    const std::optional<Fraction> x = argument(0);
    if (!x || step.op == Op::Cast) return if_exact(x);
    if (step.op == Op::Neg) return Fraction{-x->numerator, x->denominator, x->is_rounded};
    if (step.op == Op::Floor) return Fraction{floor_div(x->numerator, x->denominator)};
    if (step.op == Op::Ceil) return Fraction{ceil_div(x->numerator, x->denominator)};
    const std::optional<Fraction> y = ir::is_binary(step.op) ? argument(1) : std::nullopt;
    return y ? if_exact(combine(step.op, *x, *y)) : std::nullopt;
  }

  const ir::Builder& b_;
  int steps_left_ = 256;
};

std::optional<ir::Dims> follow(const ir::Builder& b, ir::Value value,
                               std::optional<Expr> (*to_integer)(const Fraction&)) {
  const ir::Dims shape = b.shape(value);
  const std::optional<int64_t> count = ir::product(shape).constant();
  if (!ir::constant_shape(shape) || *count > kMaxRank) return std::nullopt;
  ir::Dims elements;
  for (int64_t position = 0; position < *count; ++position) {
    const std::optional<Fraction> fraction = Follower(b).element(value, ir::unflatten_index(position, shape));
    const std::optional<Expr> integer = fraction ? to_integer(*fraction) : std::nullopt;
    if (!integer) return std::nullopt;
    elements.push_back(*integer);
  }
  return elements;
}

}  // namespace

std::optional<ir::Dims> whole_numbers(const ir::Builder& b, ir::Value value) {
  return follow(b, value, [](const Fraction& x) { return exact_div(x.numerator, x.denominator); });
}

std::optional<ir::Dims> truncated_numbers(const ir::Builder& b, ir::Value value) { return follow(b, value, truncate); }

}  // namespace lw::onnx
