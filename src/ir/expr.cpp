// Polynomials: their normal form and their arithmetic.
#include "ir/expr.h"

#include <algorithm>

#include "base/error.h"

namespace lw::ir {
namespace {

[[noreturn]] void overflow() { fail(ErrorKind::Unsupported, "a size overflows 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

[[noreturn]] void too_complex() {
  fail(ErrorKind::Unsupported, "a size is too complex an expression of the inputs' sizes");
}

bool atom_before(const AtomPtr& a, const AtomPtr& b) { return a->hash < b->hash; }

// By degree, then lexicographic: multiplying by a monomial keeps this order, which long division needs.
bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
}

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](const AtomPtr& x, const AtomPtr& y) { return same_atom(*x, *y); });
}

// With the constant as a term without factors.
std::vector<Term> all_terms(const Expr& e) {
  std::vector<Term> terms;
  terms.reserve(e.terms().size() + 1);
  if (e.constant_term() != 0) terms.push_back({e.constant_term(), {}});
  terms.insert(terms.end(), e.terms().begin(), e.terms().end());
  return terms;
}

Term multiply(const Term& a, const Term& b) {
  Term result{checked_multiply(a.coefficient, b.coefficient), {}};
  result.factors.reserve(a.factors.size() + b.factors.size());
  std::ranges::merge(a.factors, b.factors, std::back_inserter(result.factors), atom_before);
  const auto squared_condition = [](const AtomPtr& x, const AtomPtr& y) {
    return x->kind == AtomKind::NonNegative && same_atom(*x, *y);
  };
  result.factors.erase(std::unique(result.factors.begin(), result.factors.end(), squared_condition),
                       result.factors.end());
  return result;
}

Expr scaled(const Expr& e, int64_t factor) {
  const int64_t constant = checked_multiply(e.constant_term(), factor);
  if (e.constant() || factor == 0) return constant;
  std::vector<Term> terms(e.terms().begin(), e.terms().end());
  for (Term& term : terms) term.coefficient = checked_multiply(term.coefficient, factor);
  return {constant, std::move(terms)};
}

std::optional<Term> divide(const Term& a, const Term& divisor) {
  if (divisor.coefficient != -1 && a.coefficient % divisor.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, divisor.factors, atom_before)) return std::nullopt;
  Term result{divisor.coefficient == -1 ? checked_multiply(a.coefficient, -1) : a.coefficient / divisor.coefficient,
              {}};
  std::ranges::set_difference(a.factors, divisor.factors, std::back_inserter(result.factors), atom_before);
  return result;
}

}  // namespace

uint64_t mix_hash(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed ^ (value + 0x9E3779B97F4A7C15ULL + (seed << 6U))) * 0xFF51AFD7ED558CCDULL;
  mixed ^= mixed >> 32U;
  return mixed * 0xC4CEB9FE1A85EC53ULL + 1;
}

AtomPtr make_atom(AtomKind kind, int id, std::vector<Expr> args) {
  constexpr int64_t kLongestAtom = 1 << 20;
  Atom atom{kind, id, std::move(args)};
  atom.hash = mix_hash(static_cast<uint64_t>(kind) + 1, id);
  atom.varies = kind == AtomKind::Variable || kind == AtomKind::Data;
  for (const Expr& arg : atom.args) {
    atom.hash = mix_hash(atom.hash, arg.hash());
    atom.varies = atom.varies || arg.varies();
    atom.length += arg.length();
    atom.depth = std::max(atom.depth, 1);
    for (const Term& term : arg.terms()) {
      for (const AtomPtr& factor : term.factors) atom.depth = std::max(atom.depth, factor->depth + 1);
    }
  }
  if (atom.length > kLongestAtom) too_complex();
  return std::make_shared<const Atom>(std::move(atom));
}

bool same_atom(const Atom& a, const Atom& b) {
  return &a == &b || (a.hash == b.hash && a.kind == b.kind && a.id == b.id && a.args == b.args);
}

Expr::Expr(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, term_before);
  size_t kept = 0;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (kept > 0 && same_factors(terms[kept - 1], term)) {
      terms[kept - 1].coefficient = checked_add(terms[kept - 1].coefficient, term.coefficient);
    } else {
      std::swap(terms[kept++], term);
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (!terms.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr::Expr(AtomPtr atom) {
  std::vector<Term> terms(1, Term{1});
  terms[0].factors.push_back(std::move(atom));
  terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr Expr::size(int id) { return Expr(make_atom(AtomKind::Size, id, {})); }
Expr Expr::variable(int id, const Expr& extent) { return Expr(make_atom(AtomKind::Variable, id, {extent})); }
Expr Expr::data(int id, const Expr& extent) { return Expr(make_atom(AtomKind::Data, id, {extent})); }

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

bool Expr::varies() const {
  return std::ranges::any_of(terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomPtr& atom) { return atom->varies; });
  });
}

bool Expr::contains(const std::function<bool(const Atom&)>& is_wanted) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (is_wanted(*atom)) return true;
      if (atom->is_leaf()) continue;
      if (std::ranges::any_of(atom->args, [&](const Expr& arg) { return arg.contains(is_wanted); })) return true;
    }
  }
  return false;
}

bool Expr::uses_variable(int id) const {
  return varies() && contains([id](const Atom& atom) { return atom.kind == AtomKind::Variable && atom.id == id; });
}

int64_t Expr::length() const {
  int64_t sum = 0;
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) sum += atom->length;
  }
  return sum;
}

uint64_t Expr::hash() const {
  uint64_t result = mix_hash(0, constant_);
  for (const Term& term : terms()) {
    result = mix_hash(result, term.coefficient);
    for (const AtomPtr& atom : term.factors) result = mix_hash(result, atom->hash);
  }
  return result;
}

bool operator==(const Expr& a, const Expr& b) {
  const auto same_term = [](const Term& x, const Term& y) {
    return x.coefficient == y.coefficient && same_factors(x, y);
  };
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || std::ranges::equal(a.terms(), b.terms(), same_term));
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.constant() || b.constant()) {
    Expr sum = a.constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  for (const Expr* side : {&a, &b}) terms.insert(terms.end(), side->terms().begin(), side->terms().end());
  return {checked_add(a.constant_term(), b.constant_term()), std::move(terms)};
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr operator*(const Expr& a, const Expr& b) {
  constexpr size_t kMostTerms = 4096;
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.constant()) return scaled(b, a.constant_term());
  if (b.constant()) return scaled(a, b.constant_term());
  if (a.terms().size() * b.terms().size() > kMostTerms) too_complex();
  const std::vector<Term> right = all_terms(b);
  std::vector<Term> terms;
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) terms.push_back(multiply(x, y));
  }
  return {0, std::move(terms)};
}

std::optional<Expr> exact_div(const Expr& a, const Expr& divisor) {
  if (divisor == 0) return std::nullopt;
  const Term leading = all_terms(divisor).back();
  Expr quotient;
  Expr rest = a;
  // Conditions are their own squares, so the leading term need not fall; the bound ends that case.
  for (int step = 0; step < 256 && rest != 0; ++step) {
    const std::optional<Term> part = divide(all_terms(rest).back(), leading);
    if (!part) return std::nullopt;
    const Expr monomial(0, {*part});
    quotient = quotient + monomial;
    rest = rest - monomial * divisor;
  }
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

std::vector<Summand> group_by_varying(const Expr& e) {
  std::vector<Summand> groups;
  for (const Term& term : all_terms(e)) {
    Term varying{1, {}};
    Term fixed{term.coefficient, {}};
    for (const AtomPtr& atom : term.factors) (atom->varies ? varying : fixed).factors.push_back(atom);
    const Expr key(0, {varying});
    auto group = std::ranges::find(groups, key, &Summand::varying);
    if (group == groups.end()) group = groups.insert(group, {key, 0});
    group->coefficient = group->coefficient + Expr(0, {fixed});
  }
  return groups;
}

Division divide_terms(const Expr& a, const Expr& divisor) {
  Division result;
  const std::vector<Term> divisor_terms = all_terms(divisor);
  if (divisor_terms.size() != 1) {
    for (const Summand& group : group_by_varying(a)) {
      const std::optional<Expr> part = exact_div(group.coefficient, divisor);
      Expr& side = part ? result.quotient : result.remainder;
      side = side + group.varying * part.value_or(group.coefficient);
    }
    return result;
  }
  std::vector<Term> quotient;
  std::vector<Term> remainder;
  for (const Term& term : all_terms(a)) {
    if (const std::optional<Term> part = divide(term, divisor_terms.front())) {
      quotient.push_back(*part);
    } else if (term.factors.empty() && divisor.constant() > 0) {
      const int64_t whole = apply_atom(AtomKind::FloorDiv, term.coefficient, divisor.constant_term());
      quotient.push_back({whole, {}});
      remainder.push_back({term.coefficient - checked_multiply(whole, divisor.constant_term()), {}});
    } else {
      remainder.push_back(term);
    }
  }
  return {Expr(0, std::move(quotient)), Expr(0, std::move(remainder))};
}

int64_t apply_atom(AtomKind kind, int64_t a, int64_t b) {
  switch (kind) {
    case AtomKind::FloorDiv:
      if (b == 0 || b == -1) return checked_multiply(a, b);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case AtomKind::Min: return std::min(a, b);
    case AtomKind::Max: return std::max(a, b);
    case AtomKind::NonNegative: return a >= 0 ? 1 : 0;
    case AtomKind::Broadcast: return a == 1 ? b : a;
    default: ensure(false, "only an expression of sizes is evaluated"); return 0;
  }
}

int64_t evaluate(const Expr& e, std::span<const int64_t> sizes) {
  int64_t sum = e.constant_term();
  for (const Term& term : e.terms()) {
    int64_t value = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      const auto arg = [&](size_t i) { return i < atom->args.size() ? evaluate(atom->args[i], sizes) : 0; };
      value = checked_multiply(value,
                               atom->kind == AtomKind::Size ? sizes[atom->id] : apply_atom(atom->kind, arg(0), arg(1)));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

}  // namespace lw::ir
