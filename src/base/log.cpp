#include "base/log.h"

#include <cstdio>
#include <string>

#include "base/format.h"
#include "base/os.h"

namespace lw {
namespace {

LogLevel level_from_environment() {
  const std::string name = environment("LANEWAY_LOG").value_or("notice");
  if (name == "debug") return LogLevel::Debug;
  if (name == "warning") return LogLevel::Warning;
  if (name == "off") return LogLevel::Off;
  if (name != "notice") {
    print(stderr, text("laneway: LANEWAY_LOG is {}; expected debug, notice, warning or off\n", quote(name)));
  }
  return LogLevel::Notice;
}

}  // namespace

bool log_enabled(LogLevel level) {
  static const LogLevel lowest = level_from_environment();
  return level >= lowest;
}

void log(LogLevel level, std::string_view message) {
  if (!log_enabled(level)) return;
  print(stderr, text("laneway: {}{}\n", level == LogLevel::Warning ? "warning: " : "", message));
}

}  // namespace lw
