#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace lw {
namespace {

constexpr size_t kLongestName = 300;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

bool continues_utf8(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

}  // namespace

std::string format_packed(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string printable(std::string_view name) {
  size_t length = std::min(name.size(), kLongestName);
  while (length > 0 && length < name.size() && continues_utf8(name[length])) --length;
  std::string safe;
  for (const char letter : name.substr(0, length)) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7F) {
      safe += text("\\x{:02x}", static_cast<unsigned>(code));
    } else {
      safe += letter;
    }
  }
  return length < name.size() ? safe + "..." : safe;
}

std::string quote(std::string_view name) { return '"' + printable(name) + '"'; }

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return text("{} bytes", bytes);
  auto amount = static_cast<double>(bytes);
  const char* unit = "";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (amount < 1024) break;
    amount /= 1024;
    unit = larger;
  }
  return amount < 10 ? text("{:.1f} {}", amount, unit) : text("{:.0f} {}", amount, unit);
}

std::string nearest(std::string_view name, std::span<const std::string> candidates) {
  name = name.substr(0, kLongestName);
  const auto best = std::ranges::min_element(candidates, {}, [&](std::string_view candidate) {
    return edit_distance(name, candidate.substr(0, kLongestName));
  });
  return best == candidates.end() ? std::string() : *best;
}

}  // namespace lw
