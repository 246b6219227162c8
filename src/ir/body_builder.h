#pragma once

#include <functional>
#include <optional>
#include <span>
#include <unordered_map>

#include "ir/body.h"

namespace lw::ir {

class BodyBuilder;

// An instruction's value, while its body is being built.
struct Scalar {
  BodyBuilder* builder = nullptr;
  int id = -1;

  DType type() const;
};

// Whether values of this type can be index expressions.
constexpr bool holds_expr(DType type) { return type == DType::Int64 || type == DType::Int32 || type == DType::Bool; }

// Builds a Body, folding constants and index arithmetic and merging equal instructions on the way. Folding never
// changes a result: an Expr cannot wrap, so arithmetic that might is left to the kernel. Operands of the wrong type
// throw InvalidModel.
class BodyBuilder {
 public:
  // Gives the value of a Load of the body being inlined; `mask` says where it is needed.
  using LoadHandler = std::function<Scalar(int operand, const Dims& index, std::optional<Scalar> mask)>;

  BodyBuilder() = default;
  BodyBuilder(const BodyBuilder&) = delete;
  BodyBuilder& operator=(const BodyBuilder&) = delete;

  // Vouches for an expression of sizes that is not provably within the range of its type.
  using SizeTest = std::function<bool(const Expr&, DType)>;
  void set_size_test(SizeTest test) { size_test_ = std::move(test); }

  Scalar constant(double value, DType type);
  Scalar constant(Number value, DType type);

  // An index expression as an integer, whose range it must be within, or a condition as a bool.
  Scalar index(const Expr& value, DType type = DType::Int64);
  Scalar condition(const Expr& value);
  // elements[position], of which there is at least one.
  Scalar pick(const Expr& position, std::span<const Expr> elements, DType type = DType::Int64);

  Scalar unary(Op op, Scalar x);
  Scalar binary(Op op, Scalar a, Scalar b);
  Scalar select(Scalar condition, Scalar if_true, Scalar if_false);
  Scalar cast(Scalar x, DType type);

  // Turns an integer into an index in [0, extent); a negative one counts from the end. One that is out of range is
  // clamped, and fails the request with the message of `check`, unless that is kUnreported. The extent is a size, or is
  // itself an index from data.
  static constexpr int kUnreported = -1;
  Expr checked_index(Scalar value, const Expr& extent, int check, std::optional<Scalar> mask = {});

  // `value`, where `holds` is true. Elsewhere it is 0, and the request fails with the message of `check`, which may
  // show the integer `shown`. Only elements that an output needs are checked.
  Scalar checked(Scalar value, Scalar holds, int check, std::optional<Scalar> shown = {});

  Scalar load_operand(int operand, DType type, Dims index, std::optional<Scalar> mask = {});
  Scalar accumulator(DType type, int target = 0);
  Scalar unmasked(Scalar is_in_band, Scalar key_state, Dims band, double floor);
  Scalar store_operand(int operand, const Expr& position, Scalar value, Scalar result);
  Scalar over_columns(Op reduce_or_scan, Op combine, Scalar x);

  // Copies `body` in, with its variables set to `index`. Its stores go to `operands`.
  Scalar inline_body(const Body& body, std::span<const Expr> index, const LoadHandler& load,
                     std::optional<Scalar> mask = {}, std::span<const int> operands = {});

  // The same, where its loads stay loads: operand i becomes operands[i].
  Scalar inline_body(const Body& body, std::span<const Expr> index, std::span<const int> operands);

  const Instruction& operator[](Scalar x) const { return instructions_[x.id]; }

  // The expression that an integer or bool is known to equal.
  std::optional<Expr> as_expr(Scalar x) const;

  // The instructions that `result` needs. Operands are renumbered in order of use; `operands` gets their old numbers.
  Body finish(Scalar result, std::vector<int>& operands) const;

 private:
  Scalar add(Instruction instruction);
  Scalar add_checked_index(Scalar value, const Expr& extent, int check, std::optional<Scalar> mask);
  std::optional<Scalar> index_if_in_range(const Expr& value, DType type);
  std::optional<Scalar> fold_as_exprs(Op op, Scalar a, Scalar b);
  std::optional<Scalar> fold_arithmetic(Op op, const Expr& x, const Expr& y, DType type);
  std::optional<Scalar> drop_neutral_operand(Op op, Scalar a, Scalar b);
  bool is_constant(Scalar x, double value) const;  // 0 and -0 differ

  SizeTest size_test_;
  std::vector<Instruction> instructions_;
  std::unordered_multimap<uint64_t, int> by_hash_;
};

// Formulas read as written. A plain number takes the type of the other operand.
Scalar apply(Op op, Scalar x);
Scalar apply(Op op, Scalar a, Scalar b);
Scalar apply(Op op, Scalar a, double b);
Scalar apply(Op op, double a, Scalar b);
Scalar select(Scalar condition, Scalar if_true, Scalar if_false);
Scalar cast(Scalar x, DType type);
Scalar constant_like(Scalar x, double value);

template <typename A, typename B>
concept ScalarOperands = std::is_same_v<A, Scalar> || std::is_same_v<B, Scalar>;

// clang-format off
template <typename A, typename B> requires ScalarOperands<A, B>
Scalar operator+(A a, B b) { return ir::apply(Op::Add, a, b); }
template <typename A, typename B> requires ScalarOperands<A, B>
Scalar operator-(A a, B b) { return ir::apply(Op::Sub, a, b); }
template <typename A, typename B> requires ScalarOperands<A, B>
Scalar operator*(A a, B b) { return ir::apply(Op::Mul, a, b); }
template <typename A, typename B> requires ScalarOperands<A, B>
Scalar operator/(A a, B b) { return ir::apply(Op::Div, a, b); }
// clang-format on

inline Scalar operator-(Scalar x) { return apply(Op::Neg, x); }

}  // namespace lw::ir
