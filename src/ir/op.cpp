#include "ir/op.h"

#include <array>
#include <limits>

#include "ir/arithmetic.h"

namespace lw::ir {

std::string_view name_of(Op op) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"constant",   "index",       "load",        "checked_index", "cast",        "select", "neg",
       "abs",        "not",         "from_float8", "to_float8",     "floor",       "ceil",   "round",
       "sqrt",       "exp",         "expm1",       "log",           "log1p",       "sin",    "cos",
       "tan",        "asin",        "acos",        "atan",          "sinh",        "cosh",   "tanh",
       "asinh",      "acosh",       "atanh",       "erf",           "sigmoid",     "is_nan", "add",
       "sub",        "mul",         "div",         "rem",           "pow",         "min",    "max",
       "and",        "or",          "xor",         "shift_left",    "shift_right", "equal",  "less",
       "less_equal", "accumulator", "unmasked",    "store",         "reduce",      "scan"});
  static_assert(kNames.size() == static_cast<size_t>(Op::Scan) + 1);
  return kNames[static_cast<size_t>(op)];
}

Number number_of(double value, DType type) {
  Number number{.real = value};
  convert(DType::Float64, type, &number, std::span(&number, 1));
  return number;
}

Number identity_of(Op combine, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combine) {
    case Op::Mul: return number_of(1, type);
    case Op::Min: return number_of(kInfinity, type);
    case Op::Max: return number_of(type == DType::Bool ? 0 : -kInfinity, type);
    default: return number_of(0, type);
  }
}

}  // namespace lw::ir
