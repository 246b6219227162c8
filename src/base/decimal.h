// Numbers as people and programs write them, read without rounding.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace lw {

// digits * 10^exponent. The digits do not end in 0, so the number is whole unless the exponent is negative.
struct Decimal {
  bool is_negative = false;  // never for 0
  uint64_t digits = 0;
  int64_t exponent = 0;

  // Nothing unless it is whole and fits.
  std::optional<uint64_t> magnitude() const;
};

// "12", "-0.5", ".5" or "+1.2E3". Nothing for any other text, or for more significant digits than 64 bits hold.
std::optional<Decimal> parse_decimal(std::string_view written);

// "1000", "1000.0" or "1e3". Nothing unless T holds exactly that number.
template <typename T>
std::optional<T> parse_integer(std::string_view written) {
  const std::optional<Decimal> number = parse_decimal(written);
  const std::optional<uint64_t> magnitude = number ? number->magnitude() : std::nullopt;
  if (!magnitude) return std::nullopt;
  constexpr auto kMost = static_cast<uint64_t>(std::numeric_limits<T>::max());
  if (!number->is_negative) return *magnitude <= kMost ? std::optional(static_cast<T>(*magnitude)) : std::nullopt;
  if (!std::numeric_limits<T>::is_signed || *magnitude - 1 > kMost) return std::nullopt;
  return static_cast<T>(0 - *magnitude);
}

// Without the spaces, tabs and line ends around it.
std::string_view trim_spaces(std::string_view written);

}  // namespace lw
