#include "base/byte_size.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace lw {
namespace {

std::optional<uint64_t> unit_of(std::string_view written) {
  std::string unit(written.substr(std::min(written.find_first_not_of(' '), written.size())));
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "ib" || rest == "b")) return std::nullopt;
  uint64_t bytes = 1;
  for (size_t i = 0; i <= power; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

std::optional<uint64_t> parse_byte_size(std::string_view written) {
  constexpr size_t kMostDigits = 18;
  const std::string_view number = written.substr(0, written.find_first_not_of("0123456789."));
  const auto points = static_cast<size_t>(std::ranges::count(number, '.'));
  const std::optional<uint64_t> unit = unit_of(written.substr(number.size()));
  if (!unit || points > 1 || number.size() == points || number.size() > kMostDigits || (points == 1 && unit == 1)) {
    return std::nullopt;
  }
  uint64_t digits = 0;
  uint64_t scale = 1;
  for (size_t i = 0; i < number.size(); ++i) {
    if (number[i] != '.') digits = digits * 10 + static_cast<uint64_t>(number[i] - '0');
    if (i > number.find('.')) scale *= 10;
  }
  const long double bytes = static_cast<long double>(digits) * static_cast<long double>(*unit) / scale;
  return bytes < 0x1p62L ? std::optional(static_cast<uint64_t>(bytes)) : std::nullopt;
}

}  // namespace lw
