#include "base/byte_size.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <string>

#include "base/decimal.h"
#include "base/error.h"

namespace lw {
namespace {

// In lower case, with plain spaces for tabs, line ends and the no-break spaces of text that was pasted.
std::string simplify_size(std::string_view written) {
  std::string simple(written);
  for (const std::string_view space : {"\t", "\r", "\n", "\xC2\xA0", "\xE2\x80\xAF"}) {
    for (size_t at = simple.find(space); at != std::string::npos; at = simple.find(space, at)) {
      simple.replace(at, space.size(), " ");
    }
  }
  for (char& letter : simple) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return simple;
}

// Joins groups of three digits. A lone comma stays, since "1,500" is 1.5 to some and 1500 to others.
std::string join_thousands(std::string_view number) {
  const bool commas_group = std::ranges::count(number, ',') > 1 || number.find('.') != std::string_view::npos;
  const size_t point = number.find('.');
  std::string joined;
  for (size_t i = 0; i < number.size(); ++i) {
    const bool separates = number[i] == ' ' || number[i] == '_' || (number[i] == ',' && commas_group);
    const size_t group_end = std::min(number.find_first_not_of("0123456789", i + 1), number.size());
    if (!(separates && i > 0 && i < point && group_end == i + 4)) joined += number[i];
  }
  return joined;
}

std::optional<uint64_t> bytes_in_unit(std::string unit) {
  constexpr std::array<std::string_view, 4> kDecimalWords{"kilo", "mega", "giga", "tera"};
  constexpr std::array<std::string_view, 4> kBinaryWords{"kibi", "mebi", "gibi", "tebi"};
  std::erase(unit, ' ');
  if (unit.ends_with("byte") || unit.ends_with("bytes")) unit.erase(unit.rfind("yte"));
  if (unit.empty() || unit == "b") return 1;
  uint64_t decimal = 1;
  uint64_t binary = 1;
  for (size_t i = 0; i < kDecimalWords.size(); ++i) {
    decimal *= 1000;
    binary *= 1024;
    const std::string letter(1, kDecimalWords[i][0]);
    if (unit == letter + "b" || unit == text("{}b", kDecimalWords[i])) return decimal;
    if (unit == letter || unit == letter + "i" || unit == letter + "ib" || unit == text("{}b", kBinaryWords[i])) {
      return binary;
    }
  }
  return std::nullopt;
}

}  // namespace

uint64_t parse_byte_size(std::string_view written, std::string_view setting) {
  const auto mistake = [&](std::string_view cause) {
    return Error(ErrorKind::InvalidArgument,
                 text("{} is {}, {}; expected a size such as 2GiB, 1.5 GB or 1048576", setting, quote(written), cause));
  };
  const std::string simple = simplify_size(written);
  const size_t last_digit = simple.find_last_of("0123456789.");
  if (last_digit == std::string::npos) throw mistake("which has no number");
  const std::string digits = join_thousands(trim_spaces(std::string_view(simple).substr(0, last_digit + 1)));
  if (digits.find(',') != std::string::npos) {
    throw mistake("whose comma is ambiguous; write a point before decimals, and nothing between thousands");
  }
  const std::optional<Decimal> number = parse_decimal(digits);
  if (!number) throw mistake("which does not start with one number of up to 19 digits");
  if (number->is_negative) throw mistake("which is negative");
  const std::optional<uint64_t> unit = bytes_in_unit(simple.substr(last_digit + 1));
  if (!unit) throw mistake("whose unit is none of B, KB, MB, GB, TB, KiB, MiB, GiB and TiB");

  // A negative power of ten is not exact, so it divides.
  const long double scale = std::pow(10.0L, static_cast<long double>(std::abs(number->exponent)));
  const long double unscaled = static_cast<long double>(number->digits) * static_cast<long double>(*unit);
  const long double bytes = number->exponent < 0 ? unscaled / scale : unscaled * scale;
  if (bytes >= 0x1p62L) throw mistake("which is too large");
  // Arithmetic leaves a fraction on a large count of bytes. A small one was meant as gigabytes, or as a share.
  if (*unit == 1 && number->exponent < 0 && bytes < 1024) throw mistake("which is a fraction without a unit");
  if (number->digits > 0 && bytes < 1) throw mistake("which is less than a byte");
  return static_cast<uint64_t>(bytes);
}

}  // namespace lw
