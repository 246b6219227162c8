#include "ir/body_builder.h"

#include <algorithm>
#include <cmath>

#include "ir/arithmetic.h"

namespace lw::ir {
namespace {

// Arithmetic on a sentinel such as INT64_MAX, or on a long expression, is left to the kernel.
bool is_modest(const Expr& e) {
  const auto modest = [](int64_t number) { return number >= INT32_MIN && number <= INT32_MAX; };
  return modest(e.constant_term()) && (e.varies() ? !is_intricate({&e, 1}) : e.length() <= kLongestSize) &&
         std::ranges::all_of(e.terms(), [&](const Term& term) { return modest(term.coefficient); });
}

bool is_provably_in_range(const Expr& e, DType type) {
  // The margin covers the rounding of the bound.
  if (type == DType::Int64) return magnitude(e) < 0x1.FFFFFp62;
  return magnitude(e) <= INT32_MAX || (provably_non_negative(INT32_MAX - e) && provably_non_negative(e - INT32_MIN));
}

Expr truncating_div(const Expr& a, const Expr& divisor) {
  return choose(less_equal(0, a), floor_div(a, divisor), -floor_div(-a, divisor));
}

[[noreturn]] void wrong_type(Op op, DType type) {
  fail(ErrorKind::InvalidModel, "{} is not defined for {}", name_of(op), name_of(type));
}

}  // namespace

DType Scalar::type() const { return (*builder)[*this].type; }

Scalar BodyBuilder::add(Instruction instruction) {
  const uint64_t hash = instruction.hash();
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    if (instructions_[match->second] == instruction) return {this, match->second};
  }
  const auto id = static_cast<int>(instructions_.size());
  instructions_.push_back(std::move(instruction));
  by_hash_.emplace(hash, id);
  return {this, id};
}

Scalar BodyBuilder::constant(double value, DType type) {
  return constant(number_of(value, is_half(type) ? DType::Float32 : type), type);
}

Scalar BodyBuilder::constant(Number value, DType type) {
  return add({.op = Op::Constant, .type = type, .constant = value});
}

Scalar BodyBuilder::index(const Expr& value, DType type) {
  if (!value.constant()) return add({.op = Op::Index, .type = type, .index = {value}});
  Number number{value.constant_term()};
  convert(DType::Int64, type, &number, std::span(&number, 1));
  return constant(number, type);
}

std::optional<Scalar> BodyBuilder::index_if_in_range(const Expr& value, DType type) {
  const bool fits = value.constant() || is_provably_in_range(value, type) ||
                    (size_test_ && !value.varies() && size_test_(value, type));
  return fits ? std::optional(index(value, type)) : std::nullopt;
}

Scalar BodyBuilder::condition(const Expr& value) { return index(value, DType::Bool); }

Scalar BodyBuilder::pick(const Expr& position, std::span<const Expr> elements, DType type) {
  Scalar picked = index(elements.back(), type);
  for (auto i = std::ssize(elements) - 2; i >= 0; --i)
    picked = select(condition(less_equal(position, i)), index(elements[i], type), picked);
  return picked;
}

std::optional<Expr> BodyBuilder::as_expr(Scalar x) const {
  const Instruction& in = (*this)[x];
  if (in.op == Op::Index) return in.index[0];
  if (in.op == Op::Constant && !is_float(in.type)) return Expr(in.constant.integer);
  return std::nullopt;
}

bool BodyBuilder::is_constant(Scalar x, double value) const {
  const Instruction& in = (*this)[x];
  if (in.op != Op::Constant) return false;
  if (!is_float(in.type)) return static_cast<double>(in.constant.integer) == value;
  return in.constant.real == value && std::signbit(in.constant.real) == std::signbit(value);
}

Scalar BodyBuilder::unary(Op op, Scalar x) {
  const Instruction in = (*this)[x];
  if (is_float(in.type) ? is_integer_only(op) : is_float_only(op)) wrong_type(op, in.type);
  const DType type = result_type(op, in.type);
  if (in.op == Op::Constant) return constant(compute(op, in.type, in.constant), type);
  if (op == Op::Erf && in.op == Op::Div && instructions_[in.args[1]].op == Op::Constant) {
    // GELU's division is a third of its cost, and erf does not magnify the last bit.
    x = Scalar{this, in.args[0]} * (1.0 / Scalar{this, in.args[1]});
  }
  if (in.op == Op::Index && op == Op::Not && type == DType::Bool) return condition(1 - in.index[0]);
  if (in.op == Op::Index && (op == Op::Neg || op == Op::Abs) && type != DType::Bool && is_modest(in.index[0])) {
    const Expr negated = -in.index[0];
    if (const auto folded = index_if_in_range(op == Op::Neg ? negated : max(in.index[0], negated), type))
      return *folded;
  }
  return add({.op = op, .type = type, .args = {x.id}});
}

std::optional<Scalar> BodyBuilder::fold_as_exprs(Op op, Scalar a, Scalar b) {
  const DType type = a.type();
  const std::optional<Expr> x = as_expr(a);
  const std::optional<Expr> y = as_expr(b);
  if (!holds_expr(type) || !x || !y || !is_modest(*x) || !is_modest(*y)) return std::nullopt;
  if (gives_bool(op)) {
    // A kernel compares by the difference.
    if ((x->varies() || y->varies()) && !is_provably_in_range(*y - *x, DType::Int64)) return std::nullopt;
    return condition(op == Op::Equal ? equal(*x, *y) : op == Op::Less ? less(*x, *y) : less_equal(*x, *y));
  }
  if (type == DType::Bool) {
    if (op == Op::And) return condition(*x * *y);
    return op == Op::Or ? std::optional(condition(either(*x, *y))) : std::nullopt;
  }
  try {
    return fold_arithmetic(op, *x, *y, type);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return std::nullopt;  // a coefficient overflowed
  }
}

std::optional<Scalar> BodyBuilder::fold_arithmetic(Op op, const Expr& x, const Expr& y, DType type) {
  switch (op) {
    case Op::Add: return index_if_in_range(x + y, type);
    case Op::Sub: return index_if_in_range(x - y, type);
    case Op::Mul: return index_if_in_range(x * y, type);
    case Op::Min: return index(min(x, y), type);
    case Op::Max: return index(max(x, y), type);
    case Op::Div:
    case Op::Rem: {
      if (y == 0 || y.varies() || !provably_non_negative(y)) return std::nullopt;
      const Expr quotient = truncating_div(x, y);
      return index(op == Op::Div ? quotient : x - quotient * y, type);
    }
    default: return std::nullopt;
  }
}

std::optional<Scalar> BodyBuilder::drop_neutral_operand(Op op, Scalar a, Scalar b) {
  if (a.type() == DType::Bool && (op == Op::And || op == Op::Or)) {
    const double neutral = op == Op::And ? 1 : 0;
    if (is_constant(a, neutral) || is_constant(b, 1 - neutral) || a.id == b.id) return b;
    if (is_constant(b, neutral) || is_constant(a, 1 - neutral)) return a;
  }
  if ((op == Op::Mul || op == Op::Div) && is_constant(b, 1)) return a;
  // Adding 0 would turn -0 into 0.
  if ((op == Op::Add && is_constant(b, -0.0)) || (op == Op::Sub && is_constant(b, 0))) return a;
  if ((op == Op::Mul && is_constant(a, 1)) || (op == Op::Add && is_constant(a, -0.0))) return b;
  return std::nullopt;
}

Scalar BodyBuilder::binary(Op op, Scalar a, Scalar b) {
  const DType type = a.type();
  if (type != b.type()) {
    fail(ErrorKind::InvalidModel, "{} needs operands of one type, got {} and {}", name_of(op), name_of(type),
         name_of(b.type()));
  }
  if (is_float(type) && is_integer_only(op)) wrong_type(op, type);
  if ((*this)[a].op == Op::Constant && (*this)[b].op == Op::Constant) {
    return constant(compute(op, type, (*this)[a].constant, (*this)[b].constant), result_type(op, type));
  }
  if (const std::optional<Scalar> folded = fold_as_exprs(op, a, b)) return *folded;
  if (const std::optional<Scalar> same = drop_neutral_operand(op, a, b)) return *same;
  return add({.op = op, .type = result_type(op, type), .args = {a.id, b.id}});
}

Scalar BodyBuilder::select(Scalar condition, Scalar if_true, Scalar if_false) {
  if (condition.type() != DType::Bool) wrong_type(Op::Select, condition.type());
  const DType type = if_true.type();
  if (type != if_false.type()) {
    fail(ErrorKind::InvalidModel, "cannot choose between {} and {}", name_of(type), name_of(if_false.type()));
  }
  if (is_constant(condition, 1) || if_true.id == if_false.id) return if_true;
  if (is_constant(condition, 0)) return if_false;
  const bool is_masked_load = (*this)[if_true].op == Op::Load && (*this)[if_true].args == std::vector{condition.id};
  if (is_masked_load && is_constant(if_false, 0)) return if_true;

  const std::optional<Expr> which = as_expr(condition);
  const std::optional<Expr> x = as_expr(if_true);
  const std::optional<Expr> y = as_expr(if_false);
  if (holds_expr(type) && which && !which->varies() && x && y && is_modest(*x) && is_modest(*y)) {
    return index(choose(*which, *x, *y), type);
  }
  return add({.op = Op::Select, .type = type, .args = {condition.id, if_true.id, if_false.id}});
}

Scalar BodyBuilder::cast(Scalar x, DType type) {
  Instruction in = (*this)[x];
  if (in.type == type) return x;
  if (in.op == Op::Constant) {
    convert(in.type, type, &in.constant, std::span(&in.constant, 1));
    return constant(in.constant, type);
  }
  if (in.op == Op::Index && holds_expr(type) && is_modest(in.index[0])) {
    if (type == DType::Bool) return condition(1 - equal(in.index[0], 0));
    if (in.type != DType::Int64) return index(in.index[0], type);
    if (const std::optional<Scalar> narrowed = index_if_in_range(in.index[0], type)) return *narrowed;
  }
  return add({.op = Op::Cast, .type = type, .args = {x.id}});
}

Expr BodyBuilder::checked_index(Scalar value, const Expr& extent, int check, std::optional<Scalar> mask) {
  if (is_float(value.type())) fail(ErrorKind::InvalidModel, "indices must be integers, got {}", name_of(value.type()));
  if (const Atom* read = extent.as_atom(); read != nullptr && read->kind == AtomKind::Data) {
    const Scalar size = index(extent);
    const Scalar given = cast(value, DType::Int64);
    const Scalar wrapped = select(apply(Op::Less, given, 0.0), given + size, given);
    const Scalar clamped = apply(Op::Max, apply(Op::Min, wrapped, size - 1.0), 0.0);
    const Scalar outside = check == kUnreported ? clamped : index(read->args[0]);
    return checked_index(select(apply(Op::Equal, wrapped, clamped), clamped, outside), read->args[0], check, mask);
  }
  if (const std::optional<Expr> known = as_expr(value); known && is_modest(*known)) {
    const Expr wrapped = provably_non_negative(-1 - *known) ? *known + extent : *known;
    if (provably_non_negative(wrapped) && provably_non_negative(extent - 1 - wrapped)) return wrapped;
  }
  return Expr::data(add_checked_index(value, extent, check, mask).id, extent);
}

Scalar BodyBuilder::add_checked_index(Scalar value, const Expr& extent, int check, std::optional<Scalar> mask) {
  std::vector<int> args{cast(value, DType::Int64).id};
  if (mask && !is_constant(*mask, 1)) args.push_back(mask->id);
  return add(
      {.op = Op::CheckedIndex, .type = DType::Int64, .args = std::move(args), .index = {extent}, .target = check});
}

Scalar BodyBuilder::checked(Scalar value, Scalar holds, int check, std::optional<Scalar> shown) {
  // No index fits an empty axis, so the mask alone decides whether this one is reported.
  const Scalar zero = add_checked_index(shown.value_or(index(0)), 0, check, unary(Op::Not, holds));
  return select(holds, value, cast(zero, value.type()));
}

Scalar BodyBuilder::load_operand(int operand, DType type, Dims index, std::optional<Scalar> mask) {
  if (mask && is_constant(*mask, 0)) return constant(0.0, type);
  std::vector<int> args;
  if (mask && !is_constant(*mask, 1)) args.push_back(mask->id);
  return add({.op = Op::Load, .type = type, .args = std::move(args), .index = std::move(index), .target = operand});
}

Scalar BodyBuilder::accumulator(DType type, int target) {
  return add({.op = Op::Accumulator, .type = type, .target = target});
}

Scalar BodyBuilder::unmasked(Scalar is_in_band, Scalar key_state, Dims band, double floor) {
  // Packing gives each sequence its own sizes, and the kernels know one band.
  if (std::ranges::any_of(band, &Expr::varies)) return condition(0);
  return add({Op::Unmasked, DType::Bool, {is_in_band.id, key_state.id}, std::move(band), 0, {.real = floor}});
}

Scalar BodyBuilder::store_operand(int operand, const Expr& position, Scalar value, Scalar result) {
  return add({Op::Store, result.type(), {value.id, result.id}, {position}, operand});
}

Scalar BodyBuilder::over_columns(Op reduce_or_scan, Op combine, Scalar x) {
  return add({.op = reduce_or_scan, .type = x.type(), .args = {x.id}, .target = static_cast<int>(combine)});
}

Scalar apply(Op op, Scalar x) { return x.builder->unary(op, x); }
Scalar apply(Op op, Scalar a, Scalar b) { return a.builder->binary(op, a, b); }
Scalar apply(Op op, Scalar a, double b) { return apply(op, a, constant_like(a, b)); }
Scalar apply(Op op, double a, Scalar b) { return apply(op, constant_like(b, a), b); }
Scalar select(Scalar condition, Scalar if_true, Scalar if_false) {
  return condition.builder->select(condition, if_true, if_false);
}
Scalar cast(Scalar x, DType type) { return x.builder->cast(x, type); }
Scalar constant_like(Scalar x, double value) { return x.builder->constant(value, x.type()); }

}  // namespace lw::ir
