#include "base/decimal.h"

#include <algorithm>

namespace lw {
namespace {

// Far beyond any text's count of digits, so a larger exponent would give the same result.
constexpr int64_t kLargestExponent = int64_t{1} << 48U;

bool is_decimal_digit(char letter) { return letter >= '0' && letter <= '9'; }

// True for a minus.
bool take_sign(std::string_view& rest) {
  const bool is_minus = rest.starts_with('-');
  if (is_minus || rest.starts_with('+')) rest.remove_prefix(1);
  return is_minus;
}

// False if it overflows.
bool append_digit(uint64_t& digits, int digit) {
  return !__builtin_mul_overflow(digits, 10, &digits) && !__builtin_add_overflow(digits, digit, &digits);
}

std::optional<int64_t> parse_exponent(std::string_view written) {
  const bool is_negative = take_sign(written);
  if (written.empty() || !std::ranges::all_of(written, is_decimal_digit)) return std::nullopt;
  int64_t exponent = 0;
  for (const char letter : written) exponent = std::min(exponent * 10 + (letter - '0'), kLargestExponent);
  return is_negative ? -exponent : exponent;
}

}  // namespace

std::optional<uint64_t> Decimal::magnitude() const {
  uint64_t whole = digits;
  for (int64_t i = 0; i < exponent; ++i) {
    if (!append_digit(whole, 0)) return std::nullopt;
  }
  return exponent >= 0 ? std::optional(whole) : std::nullopt;
}

std::optional<Decimal> parse_decimal(std::string_view written) {
  Decimal number{.is_negative = take_sign(written)};
  if (const size_t mark = written.find_first_of("eE"); mark != std::string_view::npos) {
    const std::optional<int64_t> exponent = parse_exponent(written.substr(mark + 1));
    if (!exponent) return std::nullopt;
    number.exponent = *exponent;
    written = written.substr(0, mark);
  }
  if (written.empty() || written == ".") return std::nullopt;

  const size_t point = written.find('.');
  int64_t zeros = 0;  // held back until another digit follows
  for (size_t i = 0; i < written.size(); ++i) {
    if (i == point) continue;
    if (!is_decimal_digit(written[i])) return std::nullopt;
    if (i > point) --number.exponent;
    if (written[i] == '0') {
      ++zeros;
      continue;
    }
    for (; zeros > 0; --zeros) {
      if (!append_digit(number.digits, 0)) return std::nullopt;
    }
    if (!append_digit(number.digits, written[i] - '0')) return std::nullopt;
  }
  number.exponent += zeros;
  return number.digits == 0 ? Decimal{} : number;
}

std::string_view trim_spaces(std::string_view written) {
  constexpr std::string_view kSpaces = " \t\r\n";
  written.remove_prefix(std::min(written.find_first_not_of(kSpaces), written.size()));
  return written.substr(0, written.find_last_not_of(kSpaces) + 1);
}

}  // namespace lw
