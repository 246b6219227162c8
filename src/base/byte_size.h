#pragma once

#include <cstdint>
#include <string_view>

namespace lw {

// "1048576", "2e9", "512Mi" or "1.5 GB", in any case, rounded down to whole bytes. K, M, G and T alone are powers of
// 1024. Throws an InvalidArgument error that starts with `setting` and names the cause.
uint64_t parse_byte_size(std::string_view written, std::string_view setting);

}  // namespace lw
