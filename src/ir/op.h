// The scalar operations that map bodies and kernels are made of.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace lw::ir {

enum class Op : uint8_t {
  Constant,
  Index,         // the value of an index expression
  Load,          // an operand's element; 0 where its mask, if it has one, is false
  CheckedIndex,  // an index read from data: wrapped if negative, clamped and reported if out of range
  Cast,          // float to integer truncates and saturates; NaN gives 0
  Select,

  // Unary, for any number.
  Neg,
  Abs,
  Not,         // logical for bool, bitwise for integers
  FromFloat8,  // the float32 that an integer's low byte stands for, as in base/float8.h

  // Unary, for floats.
  ToFloat8,  // that byte, as uint8
  Floor,
  Ceil,
  Round,  // ties to even
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  IsNan,

  // Binary, on operands of one type.
  Add,
  Sub,
  Mul,
  Div,  // integers truncate, and give 0 for a zero divisor
  Rem,  // has the sign of the dividend, like C's % and fmod
  Pow,
  Min,  // NaN wins
  Max,
  And,  // logical for bool, bitwise for integers
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Equal,
  Less,
  LessEqual,

  // Only in the bodies of planned kernels and of attention.
  // The product that an epilogue or a score function is applied to. An epilogue may instead take its sums in pairs of
  // neighbours, for one result each: `target` is then kFirstOfPair or the next.
  Accumulator,

  // Whether attention's mask leaves a score as it is. Its arguments are whether the key lies in a band around the
  // query, and the key's KeyState. `index` has the first and last position in the band, relative to the query's, and
  // `constant` is a bound from above on scores outside the band and on those of hidden keys.
  Unmasked,

  Store,   // a further result: puts its first argument at `index` in an operand, and gives its second
  Reduce,  // over the kernel's columns
  Scan,
};

constexpr int kFirstOfPair = 1;

// What a mask does to all the scores of one key.
enum class KeyState : uint8_t { Plain, Changed, Hidden };

std::string_view name_of(Op op);

constexpr bool is_unary(Op op) { return op >= Op::Neg && op <= Op::IsNan; }
constexpr bool is_binary(Op op) { return op >= Op::Add && op <= Op::LessEqual; }
constexpr bool is_arithmetic(Op op) { return op >= Op::Select && op <= Op::LessEqual; }
constexpr bool is_float_only(Op op) { return op >= Op::ToFloat8 && op <= Op::IsNan; }
constexpr bool is_integer_only(Op op) {
  return op == Op::Not || op == Op::FromFloat8 || (op >= Op::And && op <= Op::ShiftRight);
}
constexpr bool gives_bool(Op op) { return op == Op::IsNan || (op >= Op::Equal && op <= Op::LessEqual); }

constexpr DType result_type(Op op, DType operand) {
  return gives_bool(op)         ? DType::Bool
         : op == Op::ToFloat8   ? DType::UInt8
         : op == Op::FromFloat8 ? DType::Float32
                                : operand;
}

constexpr bool is_byte(DType type) { return type == DType::Int8 || type == DType::UInt8; }

// One value of any element type: floats are held in `real`; integers and bool in `integer`.
// Arithmetic on 16-bit floats is done in float32; only Cast and storing round to 16 bits.
union Number {
  int64_t integer;
  double real;
};

// `value` as a Number of `type`, converted as by Cast.
Number number_of(double value, DType type);

// What a reduction by Add, Mul, Min or Max starts from.
Number identity_of(Op combine, DType type);

}  // namespace lw::ir
