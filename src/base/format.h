#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace lw {

std::string format_packed(fmt::string_view pattern, fmt::format_args args);

// fmt::format, with fmt's implementation compiled into one file rather than every one.
template <typename... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... args) {
  return format_packed(pattern, fmt::make_format_args(args...));
}

template <typename Range, typename ToText>
std::string join(const Range& items, std::string_view separator, ToText to_text) {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += to_text(item);
    first = false;
  }
  return joined;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

// A user's text made safe for a message: control characters are escaped and a long text is cut.
std::string printable(std::string_view name);

// printable(name) in double quotes.
std::string quote(std::string_view name);

// "612 MiB"
std::string format_bytes(uint64_t bytes);

// The candidate that takes the fewest edits to reach from `name`; empty if there are none.
std::string nearest(std::string_view name, std::span<const std::string> candidates);

}  // namespace lw
