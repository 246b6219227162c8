#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace lw {

// Where LANEWAY_DUMP names a folder, writes the text there, numbered in the order of the calls.
// `name` is Laneway's own, never a user's.
void dump(std::string_view name, const std::function<std::string()>& contents);

}  // namespace lw
