#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace lw {

// "1048576", "512MiB" or "1.5 GB". K, M, G and T alone are powers of 1024. Nothing for any other text.
std::optional<uint64_t> parse_byte_size(std::string_view written);

}  // namespace lw
