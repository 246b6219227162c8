// Compiled kernels and tuning results, in LANEWAY_CACHE_DIR or the user's cache folder. It is disposable: an entry
// that is missing or damaged is a miss, and a folder that cannot be written costs time only.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace lw::codegen {

// 32 hexadecimal digits. The parts must cover all that shapes the entry.
std::string cache_key(std::initializer_list<std::string_view> parts);

std::optional<std::string> read_cache(const std::string& key);
void write_cache(const std::string& key, std::string_view contents);

}  // namespace lw::codegen
