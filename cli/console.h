#pragma once

#include <string_view>

namespace lw::cli {

// To standard output, at once.
void print_line(std::string_view line);

// To standard error, as one line.
void print_error(std::string_view message);

}  // namespace lw::cli
