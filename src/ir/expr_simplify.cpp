// The operations that are no polynomials. Each becomes an atom only where no rule removes it.
#include <algorithm>
#include <numeric>

#include "ir/expr.h"

namespace lw::ir {
namespace {

bool provably_below(const Expr& e, const Expr& limit) {
  return provably_non_negative(e) && provably_non_negative(limit - 1 - e);
}

int64_t common_factor(const Expr& e) {
  int64_t factor = e.constant_term();
  for (const Term& term : e.terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

// (g x + y) / (g d) is x / d where y is in [0, g).
std::optional<Expr> cancel_common_factor(const Expr& a, const Expr& divisor) {
  std::vector<Expr> candidates;
  for (const Summand& group : group_by_varying(a)) {
    if (!group.coefficient.constant() && provably_non_negative(group.coefficient)) {
      candidates.push_back(group.coefficient);
    }
  }
  std::vector<int64_t> numbers;
  for (const Term& term : a.terms()) numbers.push_back(std::gcd(term.coefficient, common_factor(divisor)));
  std::ranges::sort(numbers, std::greater());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  candidates.insert(candidates.end(), numbers.begin(), numbers.end());

  for (const Expr& factor : candidates) {
    const std::optional<Expr> smaller = factor == 1 ? std::nullopt : exact_div(divisor, factor);
    if (!smaller) continue;
    const Division parts = divide_terms(a, factor);
    if (provably_below(parts.remainder, factor)) return floor_div(parts.quotient, *smaller);
  }
  return std::nullopt;
}

// A size of the form max(value, least).
struct Clamped {
  Expr value;
  int64_t least = 0;
};

std::optional<Clamped> as_clamped(const Expr& e) {
  const Expr without_constant = e - e.constant_term();
  const Atom* atom = without_constant.as_atom();
  if (atom == nullptr || atom->kind != AtomKind::Max || atom->varies) return std::nullopt;
  const int side = atom->args[0].constant() ? 0 : 1;
  if (!atom->args[side].constant()) return std::nullopt;
  return Clamped{atom->args[1 - side] + e.constant_term(), (atom->args[side] + e.constant_term()).constant_term()};
}

// No term of `a` is a multiple of the divisor.
Expr divide_remainder(const Expr& a, const Expr& divisor) {
  if (a == 0 || provably_below(a, divisor)) return 0;
  const Expr without_constant = a - a.constant_term();
  if (const Atom* inner = without_constant.as_atom(); inner != nullptr && inner->kind == AtomKind::FloorDiv) {
    return floor_div(inner->args[0] + inner->args[1] * a.constant_term(), inner->args[1] * divisor);
  }
  if (const std::optional<Expr> cancelled = cancel_common_factor(a, divisor)) return *cancelled;
  return Expr(make_atom(AtomKind::FloorDiv, 0, {a, divisor}));
}

Expr commutative_atom(AtomKind kind, const Expr& a, const Expr& b) {
  return Expr(a.hash() < b.hash() ? make_atom(kind, 0, {a, b}) : make_atom(kind, 0, {b, a}));
}

Expr non_negative(const Expr& e) {
  if (provably_non_negative(e)) return 1;
  if (provably_non_negative(-1 - e)) return 0;
  // A boundary between whole vectors does not depend on the lane.
  constexpr int64_t kMostLanes = 8;
  for (const Term& term : e.terms()) {
    const Atom& lane = *term.factors[0];
    if (term.factors.size() > 1 || lane.kind != AtomKind::Variable || (term.coefficient != 1 && term.coefficient != -1))
      continue;
    const int64_t lanes = lane.args[0].constant().value_or(0);
    if (lanes < 2 || lanes > kMostLanes) continue;
    const Expr least = e - Expr(term.factors[0]) * term.coefficient - (term.coefficient < 0 ? lanes - 1 : 0);
    if (const std::optional<Expr> vectors = exact_div(least, lanes)) return non_negative(*vectors);
  }
  return Expr(make_atom(AtomKind::NonNegative, 0, {e}));
}

// Whether broadcasting `whole` with `part`, where that is allowed at all, gives `whole`.
bool absorbs(const Expr& whole, const Expr& part) {
  if (whole == part || part == 1 || (whole.constant() && whole != 1)) return true;
  // The first or the last element of an axis, as a slice of it.
  if (part == min(whole, 1) || part == whole - max(whole - 1, 0)) return true;
  // Reshape's result differs from the size that it was given only where that is 0, and 0 absorbs whatever it allows.
  if (const Expr is_empty = equal(whole, 0); !is_empty.constant() && exact_div(part - whole, is_empty)) return true;
  const Atom* inner = part.as_atom();
  if (inner != nullptr && inner->kind == AtomKind::Min) {
    // A table sliced to the sequence's length is 1 long only when the sequence is.
    const auto is_clipped = [&](int side) {
      return inner->args[side] == whole && inner->args[1 - side].constant() > 1;
    };
    if (is_clipped(0) || is_clipped(1)) return true;
  }
  const Atom* outer = whole.as_atom();
  if (outer == nullptr || outer->kind != AtomKind::Broadcast) return false;
  return absorbs(outer->args[0], part) || absorbs(outer->args[1], part);
}

Expr rebuild(AtomKind kind, const std::vector<Expr>& args) {
  switch (kind) {
    case AtomKind::FloorDiv: return floor_div(args[0], args[1]);
    case AtomKind::Min: return min(args[0], args[1]);
    case AtomKind::Max: return max(args[0], args[1]);
    case AtomKind::NonNegative: return non_negative(args[0]);
    default: return broadcast_size(args[0], args[1]);
  }
}

Expr substitute_atom(const AtomPtr& atom, const Substitution& replacement) {
  if (atom->is_leaf()) {
    std::optional<Expr> value = replacement(*atom);
    return value ? *std::move(value) : Expr(atom);
  }
  std::vector<Expr> args;
  for (const Expr& arg : atom->args) args.push_back(substitute(arg, replacement));
  return args == atom->args ? Expr(atom) : rebuild(atom->kind, args);
}

}  // namespace

Expr floor_div(const Expr& a, const Expr& divisor) {
  if (a.constant() && divisor.constant()) {
    return apply_atom(AtomKind::FloorDiv, a.constant_term(), divisor.constant_term());
  }
  if (divisor == 0 || divisor == 1) return a * divisor;
  if (divisor.constant() && divisor.constant_term() < 0) return floor_div(-a, -divisor);
  // With the rule in `max`, it keeps the size after any number of strided windows as short as that after one.
  if (const std::optional<Clamped> clamped = divisor.constant() ? as_clamped(a) : std::nullopt) {
    const Expr least = floor_div(clamped->least, divisor);
    return max(floor_div(clamped->value, divisor) - least, 0) + least;
  }
  const Division parts = divide_terms(a, divisor);
  return parts.quotient + divide_remainder(parts.remainder, divisor);
}

Expr ceil_div(const Expr& a, const Expr& divisor) { return floor_div(a + divisor - 1, divisor); }

// With no atom of its own, a remainder cancels against its quotient when an index is flattened again.
Expr mod(const Expr& a, const Expr& divisor) { return a - divisor * floor_div(a, divisor); }

Expr min(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return std::min(a.constant_term(), b.constant_term());
  if (provably_non_negative(b - a)) return a;
  if (provably_non_negative(a - b)) return b;
  return commutative_atom(AtomKind::Min, a, b);
}

Expr max(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return std::max(a.constant_term(), b.constant_term());
  if (provably_non_negative(a - b)) return a;
  if (provably_non_negative(b - a)) return b;
  const std::optional<Clamped> clamped = b.constant() ? as_clamped(a) : std::nullopt;
  return commutative_atom(AtomKind::Max, clamped && clamped->least <= b.constant_term() ? clamped->value : a, b);
}

Expr less_equal(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return a.constant_term() <= b.constant_term() ? 1 : 0;
  return non_negative(b - a);
}

Expr less(const Expr& a, const Expr& b) {
  return a.constant() && b.constant() ? 1 - less_equal(b, a) : less_equal(a + 1, b);
}
Expr equal(const Expr& a, const Expr& b) { return less_equal(a, b) * less_equal(b, a); }
Expr either(const Expr& a, const Expr& b) { return a + b - a * b; }

Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (condition.constant()) return condition == 0 ? if_false : if_true;
  return if_false + condition * (if_true - if_false);
}

Expr broadcast_size(const Expr& a, const Expr& b) {
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  return commutative_atom(AtomKind::Broadcast, a, b);
}

Expr substitute(const Expr& e, const Substitution& replacement) {
  Expr sum = e.constant_term();
  for (const Term& term : e.terms()) {
    Expr value = term.coefficient;
    for (const AtomPtr& atom : term.factors) value = value * substitute_atom(atom, replacement);
    sum = sum + value;
  }
  return sum;
}

Expr substitute_variables(const Expr& e, std::span<const Expr> values) {
  return substitute(e, [&](const Atom& atom) {
    return atom.kind == AtomKind::Variable ? std::optional(values[atom.id]) : std::nullopt;
  });
}

}  // namespace lw::ir
