// Symbolic integers, for sizes and for index arithmetic alike.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/rounding.h"

namespace lw::ir {

// No size and no tensor's element count passes this, so that kernels index with 32 bits.
constexpr int64_t kLargestCount = 0x7FFF0000;

// Sizes up to this Expr::length stay symbolic.
constexpr int64_t kLongestSize = 256;

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 0;
  std::vector<AtomPtr> factors;  // sorted, and not empty
};

// A polynomial over atoms, in a normal form: expressions that simplify to the same thing compare equal.
// Arithmetic that overflows 64 bits throws Unsupported.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor): a number is an Expr
  Expr(int64_t constant, std::vector<Term> terms);
  explicit Expr(AtomPtr atom);

  // A free dimension of the model's inputs; at least 0.
  static Expr size(int id);
  // A loop index in [0, extent).
  static Expr variable(int id, const Expr& extent);
  // An index in [0, extent) that instruction `id` of a body reads from a tensor.
  static Expr data(int id, const Expr& extent);

  std::optional<int64_t> constant() const { return terms_ ? std::nullopt : std::optional(constant_); }
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const { return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>(); }

  // The atom that this is, with coefficient 1 and nothing added; otherwise null.
  const Atom* as_atom() const;

  // Whether a loop index or a data index occurs, so that the sizes alone do not fix the value.
  bool varies() const;
  bool contains(const std::function<bool(const Atom&)>& is_wanted) const;
  bool uses_variable(int id) const;

  // How many atoms it has when written out. Atoms share their parts, so this can double with each operation, and so can
  // the time of all that walks it.
  int64_t length() const;

  uint64_t hash() const;
  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;  // null for a constant
};

enum class AtomKind : uint8_t { Size, Variable, Data, FloorDiv, Min, Max, NonNegative, Broadcast };

struct Atom {
  AtomKind kind = AtomKind::Size;
  int id = 0;              // of a Size, Variable or Data
  std::vector<Expr> args;  // the extent of a Variable or Data; the operands of the others
  uint64_t hash = 0;
  int depth = 0;  // greater than that of every atom in `args`
  int64_t length = 1;
  bool varies = false;

  bool is_leaf() const { return kind <= AtomKind::Data; }
};

uint64_t mix_hash(uint64_t seed, uint64_t value);
AtomPtr make_atom(AtomKind kind, int id, std::vector<Expr> args);
bool same_atom(const Atom& a, const Atom& b);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);

// The divisor must be positive wherever the result matters; division by zero evaluates to 0.
Expr floor_div(const Expr& a, const Expr& divisor);
Expr ceil_div(const Expr& a, const Expr& divisor);
Expr mod(const Expr& a, const Expr& divisor);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

// Conditions are expressions that are 0 or 1. A product is "and".
Expr less_equal(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);
Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false);

// The size that `a` and `b` broadcast to, given that they do.
Expr broadcast_size(const Expr& a, const Expr& b);

// False also where it is true but cannot be shown.
bool provably_non_negative(const Expr& e);

// An upper bound of |e| where no size is above `largest_size`.
double magnitude(const Expr& e, int64_t largest_size = kLargestCount);

// a / divisor where every term divides without remainder.
std::optional<Expr> exact_div(const Expr& a, const Expr& divisor);

// a = quotient * divisor + remainder, with as much in the quotient as divides term by term.
struct Division {
  Expr quotient;
  Expr remainder;
};
Division divide_terms(const Expr& a, const Expr& divisor);

// `e` as a sum of products of a varying monomial, or 1, and a coefficient that does not vary.
struct Summand {
  Expr varying;
  Expr coefficient;
};
std::vector<Summand> group_by_varying(const Expr& e);

// Replaces the leaves for which `replacement` gives a value, and simplifies.
using Substitution = std::function<std::optional<Expr>(const Atom&)>;
Expr substitute(const Expr& e, const Substitution& replacement);

// Replaces variable i by values[i].
Expr substitute_variables(const Expr& e, std::span<const Expr> values);

// The value of an expression that does not vary.
int64_t evaluate(const Expr& e, std::span<const int64_t> sizes);

// The value of an atom that is no leaf, from the values of its arguments.
int64_t apply_atom(AtomKind kind, int64_t a, int64_t b);

// Sizes print as their entry in `size_names`, or as s0, s1 and so on.
std::string to_string(const Expr& e, std::span<const std::string> size_names = {});

// A shape or an index.
using Dims = std::vector<Expr>;

Dims with(Dims dims, int axis, const Expr& replacement);
Expr product(std::span<const Expr> dims);
Dims to_dims(std::span<const int64_t> shape);
std::optional<std::vector<int64_t>> constant_shape(std::span<const Expr> dims);
std::vector<int64_t> evaluate(std::span<const Expr> dims, std::span<const int64_t> sizes);
std::string to_string(std::span<const Expr> dims, std::span<const std::string> size_names = {});

// One variable for each axis, numbered from `first_id`; 0 for an axis of size 1.
Dims loop_index(std::span<const Expr> shape, int first_id = 0);

// Whether an index is too long to be composed with yet another. What it reads is then stored.
bool is_intricate(std::span<const Expr> index);

// Between an index and its row-major position.
Expr flatten_index(std::span<const Expr> index, std::span<const Expr> shape);
Dims unflatten_index(const Expr& position, std::span<const Expr> shape);

}  // namespace lw::ir
