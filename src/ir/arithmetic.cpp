#include "ir/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/float8.h"

namespace lw::ir {
namespace {

template <typename T>
constexpr bool kIsHalf = std::is_class_v<T>;

template <typename T>
Number to_number(T value) {
  if constexpr (kIsHalf<T>) {
    return {.real = static_cast<float>(value)};
  } else if constexpr (std::is_floating_point_v<T>) {
    return {.real = value};
  } else {
    return {.integer = static_cast<int64_t>(value)};
  }
}

template <typename T>
T from_number(Number value) {
  if constexpr (kIsHalf<T>) {
    return T(static_cast<float>(value.real));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value.real);
  } else {
    return static_cast<T>(value.integer);
  }
}

template <typename T>
T truncate_saturating(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::lowest())) return Limits::lowest();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<T>(value);
}

using RealFunction = double (*)(double);

RealFunction real_function(Op op) {
  switch (op) {
    case Op::Floor: return std::floor;
    case Op::Ceil: return std::ceil;
    case Op::Round: return std::nearbyint;
    case Op::Sqrt: return std::sqrt;
    case Op::Exp: return std::exp;
    case Op::Expm1: return std::expm1;
    case Op::Log: return std::log;
    case Op::Log1p: return std::log1p;
    case Op::Sin: return std::sin;
    case Op::Cos: return std::cos;
    case Op::Tan: return std::tan;
    case Op::Asin: return std::asin;
    case Op::Acos: return std::acos;
    case Op::Atan: return std::atan;
    case Op::Sinh: return std::sinh;
    case Op::Cosh: return std::cosh;
    case Op::Tanh: return std::tanh;
    case Op::Asinh: return std::asinh;
    case Op::Acosh: return std::acosh;
    case Op::Atanh: return std::atanh;
    case Op::Erf: return std::erf;
    case Op::Sigmoid: return [](double x) { return 1 / (1 + std::exp(-x)); };
    case Op::Abs: return std::fabs;
    case Op::Neg: return [](double x) { return -x; };
    default: ensure(false, "the operation is defined for floats"); return nullptr;
  }
}

// Works in double; the caller rounds.
void compute_reals(Op op, const Number* a, const Number* b, std::span<Number> result) {
  const auto each = [&](auto formula) {
    for (size_t i = 0; i < result.size(); ++i) result[i] = to_number(formula(a[i].real, b[i].real));
  };
  switch (op) {
    case Op::Add: return each([](double x, double y) { return x + y; });
    case Op::Sub: return each([](double x, double y) { return x - y; });
    case Op::Mul: return each([](double x, double y) { return x * y; });
    case Op::Div: return each([](double x, double y) { return x / y; });
    case Op::Rem: return each([](double x, double y) { return std::fmod(x, y); });
    case Op::Pow: return each([](double x, double y) { return std::pow(x, y); });
    case Op::Min: return each([](double x, double y) { return x < y || std::isnan(x) ? x : y; });
    case Op::Max: return each([](double x, double y) { return x > y || std::isnan(x) ? x : y; });
    case Op::Equal: return each([](double x, double y) { return x == y; });
    case Op::Less: return each([](double x, double y) { return x < y; });
    case Op::LessEqual: return each([](double x, double y) { return x <= y; });
    case Op::ToFloat8: return each([](double x, double) { return to_float8(static_cast<float>(x)); });
    case Op::IsNan: return each([](double x, double) { return std::isnan(x); });
    default: return each([function = real_function(op)](double x, double) { return function(x); });
  }
}

uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
  if (is_signed && static_cast<int64_t>(exponent) < 0) {
    if (base != 1 && base != ~uint64_t{0}) return 0;
    exponent &= 1U;
  }
  uint64_t power = 1;
  for (; exponent != 0; exponent >>= 1U, base *= base) power *= (exponent & 1U) != 0 ? base : 1;
  return power;
}

// Works in 64 bits that wrap; the caller narrows.
uint64_t compute_integer(Op op, DType type, uint64_t x, uint64_t y) {
  const bool is_signed = is_signed_integer(type);
  const auto signed_x = static_cast<int64_t>(x);
  const auto signed_y = static_cast<int64_t>(y);
  const bool below = is_signed ? signed_x < signed_y : x < y;
  const auto divide = [&]() -> uint64_t {
    if (y == 0) return 0;
    if (!is_signed) return x / y;
    return signed_y == -1 ? 0 - x : signed_x / signed_y;
  };
  switch (op) {
    case Op::Neg: return 0 - x;
    case Op::Abs: return is_signed && signed_x < 0 ? 0 - x : x;
    case Op::Not: return type == DType::Bool ? x ^ 1U : ~x;
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return divide();
    case Op::Rem: return y == 0 ? 0 : x - divide() * y;
    case Op::Pow: return integer_power(x, y, is_signed);
    case Op::Min: return below ? x : y;
    case Op::Max: return below ? y : x;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::ShiftLeft: return y < 64 ? x << y : 0;
    case Op::ShiftRight:
      if (is_signed) return signed_x >> std::min<uint64_t>(y, 63);
      return y < 64 ? x >> y : 0;
    case Op::Equal: return x == y ? 1 : 0;
    case Op::Less: return below ? 1 : 0;
    case Op::LessEqual: return below || x == y ? 1 : 0;
    default: ensure(false, "the operation is defined for integers"); return 0;
  }
}

}  // namespace

void compute(Op op, DType type, const Number* a, const Number* b, std::span<Number> result) {
  if (is_unary(op)) b = a;
  if (is_float(type)) {
    compute_reals(op, a, b, result);
    if (type == DType::Float64 || !is_float(result_type(op, type))) return;
    for (Number& value : result) value.real = static_cast<float>(value.real);
    return;
  }
  if (op == Op::FromFloat8) {
    for (size_t i = 0; i < result.size(); ++i) result[i].real = from_float8(static_cast<uint8_t>(a[i].integer));
    return;
  }
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = to_number(compute_integer(op, type, a[i].integer, b[i].integer));
  if (!gives_bool(op) && type != DType::Int64) convert(DType::Int64, type, result.data(), result);
}

Number compute(Op op, DType type, Number a, Number b) {
  compute(op, type, &a, &b, std::span(&a, 1));
  return a;
}

void convert(DType from, DType to, const Number* values, std::span<Number> result) {
  const auto each = [&](auto formula) {
    for (size_t i = 0; i < result.size(); ++i) result[i] = to_number(formula(values[i]));
  };
  if (to == DType::Bool) return each([&](Number x) { return is_float(from) ? x.real != 0 : x.integer != 0; });
  visit_storage(to, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      each([&](Number x) { return is_float(from) ? truncate_saturating<T>(x.real) : static_cast<T>(x.integer); });
    } else {
      using Real = std::conditional_t<kIsHalf<T>, float, T>;
      each([&](Number x) {
        if (is_float(from)) return T(static_cast<Real>(x.real));
        return T(from == DType::UInt64 ? static_cast<Real>(static_cast<uint64_t>(x.integer))
                                       : static_cast<Real>(x.integer));
      });
    }
  });
}

void load_elements(const void* data, DType stored, const Number* positions, const Number* mask,
                   std::span<Number> result) {
  visit_storage(stored, [&]<typename T>(T) {
    for (size_t i = 0; i < result.size(); ++i) {
      T element{};
      if (mask == nullptr || mask[i].integer != 0) {
        std::memcpy(&element, static_cast<const std::byte*>(data) + positions[i].integer * sizeof(T), sizeof(T));
      }
      result[i] = to_number(element);
    }
  });
  if (stored == DType::Bool) convert(DType::UInt8, stored, result.data(), result);
}

Number load_element(const void* data, DType stored, int64_t position) {
  Number value{position};
  load_elements(data, stored, &value, nullptr, std::span(&value, 1));
  return value;
}

void store_elements(std::span<const Number> values, void* data, DType stored, int64_t first, bool saturate) {
  visit_storage(stored, [&]<typename T>(T) {
    for (Number value : values) {
      if constexpr (kIsHalf<T>) {
        if (saturate && std::isfinite(value.real))
          value.real = std::clamp<double>(value.real, -T::kLargest, T::kLargest);
      }
      static_cast<T*>(data)[first++] = from_number<T>(value);
    }
  });
}

}  // namespace lw::ir
