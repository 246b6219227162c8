#pragma once

#include <cstdint>
#include <string_view>

namespace lw {

// LANEWAY_LOG names the lowest level that reaches standard error: debug, notice (the default), warning or off.
enum class LogLevel : uint8_t { Debug, Notice, Warning, Off };

bool log_enabled(LogLevel level);
void log(LogLevel level, std::string_view message);

}  // namespace lw
