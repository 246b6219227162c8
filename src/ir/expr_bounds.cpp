// Proves inequalities by replacing atoms with their bounds, outermost first.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "ir/expr.h"

namespace lw::ir {
namespace {

bool plainly_non_negative(const Expr& e);

bool plainly_non_negative(const AtomPtr& atom) {
  if (atom->is_leaf() || atom->kind == AtomKind::NonNegative || atom->kind == AtomKind::Broadcast) return true;
  const bool first = plainly_non_negative(atom->args[0]);
  if (atom->kind == AtomKind::FloorDiv) return first;
  const bool second = plainly_non_negative(atom->args[1]);
  return atom->kind == AtomKind::Max ? first || second : first && second;
}

bool plainly_non_negative(const Expr& e) {
  return e.constant_term() >= 0 && std::ranges::all_of(e.terms(), [](const Term& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.factors, [](const AtomPtr& atom) { return plainly_non_negative(atom); });
         });
}

// An atom that no other atom's bounds can bring back.
AtomPtr outermost_atom(const Expr& e) {
  AtomPtr best;
  for (const Term& term : e.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (!best || std::pair(atom->varies, atom->depth) > std::pair(best->varies, best->depth)) best = atom;
    }
  }
  return best;
}

class Prover {
 public:
  bool prove(const Expr& e) {
    if (plainly_non_negative(e)) return true;
    if (e.constant() || --fuel_ < 0) return false;
    const AtomPtr atom = outermost_atom(e);
    // Nothing but the limit on sizes is left to use.
    if (atom->kind == AtomKind::Size && e.constant_term() < kLargestCount) return false;

    const auto [slope, rest] = divide_terms(e, Expr(atom));
    if (slope.contains([&](const Atom& other) { return same_atom(other, *atom); })) return false;
    if (prove(slope)) return prove_at_bound(*atom, slope, rest, false);
    return prove(-slope) && prove_at_bound(*atom, slope, rest, true);
  }

 private:
  // slope * atom + rest >= 0, where it is least at the atom's upper or lower bound.
  bool prove_at_bound(const Atom& atom, const Expr& slope, const Expr& rest, bool upper) {
    const auto holds_at = [&](const Expr& bound) { return prove(slope * bound + rest); };
    switch (atom.kind) {
      case AtomKind::Size: return holds_at(upper ? kLargestCount : 0);
      case AtomKind::Variable:
      case AtomKind::Data: return holds_at(upper ? atom.args[0] - 1 : 0);
      case AtomKind::NonNegative: return holds_at(upper ? 1 : 0);
      case AtomKind::FloorDiv: return prove_for_quotient(atom, slope, rest, upper);
      default: break;
    }
    const bool either_bounds_it = atom.kind == (upper ? AtomKind::Min : AtomKind::Max);
    if (either_bounds_it) return holds_at(atom.args[0]) || holds_at(atom.args[1]);
    return holds_at(atom.args[0]) && holds_at(atom.args[1]);
  }

  bool prove_for_quotient(const Atom& atom, const Expr& slope, const Expr& rest, bool upper) {
    const Expr& dividend = atom.args[0];
    const Expr& divisor = atom.args[1];
    // x - d + 1 <= d * (x / d) <= x, and an integer is not negative if d times it is above -d.
    const Expr scaled_bound = upper ? dividend : dividend - divisor + 1;
    if (prove(slope * scaled_bound + rest * divisor + divisor - 1)) return true;
    if (!upper) return prove(dividend) && prove(rest);
    const std::optional<Expr> scaled_slope = exact_div(slope, divisor);
    return scaled_slope && prove(*scaled_slope * dividend + rest);
  }

  int fuel_ = 200;
};

double atom_magnitude(const Atom& atom, int64_t largest_size) {
  if (atom.kind == AtomKind::Size) return static_cast<double>(largest_size);
  if (atom.kind == AtomKind::NonNegative) return 1;
  const double first = magnitude(atom.args[0], largest_size);
  if (atom.is_leaf()) return atom.args[0].constant() ? first : std::min<double>(first, kLargestCount);
  if (atom.kind == AtomKind::FloorDiv)
    return std::ceil(first / static_cast<double>(std::max<int64_t>(atom.args[1].constant().value_or(1), 1)));
  const double second = magnitude(atom.args[1], largest_size);
  const bool is_lesser =
      atom.kind == AtomKind::Min && plainly_non_negative(atom.args[0]) && plainly_non_negative(atom.args[1]);
  return is_lesser ? std::min(first, second) : std::max(first, second);
}

}  // namespace

double magnitude(const Expr& e, int64_t largest_size) {
  double sum = std::abs(static_cast<double>(e.constant_term()));
  for (const Term& term : e.terms()) {
    double bound = std::abs(static_cast<double>(term.coefficient));
    for (const AtomPtr& atom : term.factors) bound *= atom_magnitude(*atom, largest_size);
    sum += bound;
  }
  return sum;
}

bool provably_non_negative(const Expr& e) {
  try {
    return Prover().prove(e);
  } catch (const Error&) {
    return false;  // a bound overflowed
  }
}

}  // namespace lw::ir
