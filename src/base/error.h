#pragma once

#include <laneway/laneway.h>

#include <stdexcept>
#include <string>

#include "base/format.h"

namespace lw {

enum class ErrorKind : uint8_t {
  InvalidArgument = LANEWAY_INVALID_ARGUMENT,
  File = LANEWAY_FILE_ERROR,
  InvalidModel = LANEWAY_INVALID_MODEL,
  Unsupported = LANEWAY_UNSUPPORTED,
  InvalidInput = LANEWAY_INVALID_INPUT,
  OutOfMemory = LANEWAY_OUT_OF_MEMORY,
  DeviceUnavailable = LANEWAY_DEVICE_UNAVAILABLE,
  Device = LANEWAY_DEVICE_ERROR,
  WrongContext = LANEWAY_WRONG_CONTEXT,
  Cancelled = LANEWAY_CANCELLED,
  Internal = LANEWAY_INTERNAL_ERROR,
  DeadlineExceeded = LANEWAY_DEADLINE_EXCEEDED,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(kind, format_packed(pattern, fmt::make_format_args(args...)));
}

// For what only a bug in Laneway can break.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(ErrorKind::Internal, "internal error, please report it: expected that {}", invariant);
}

}  // namespace lw
