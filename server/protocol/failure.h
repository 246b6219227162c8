#pragma once

#include "base/error.h"

namespace lw::server {

// How a call ends. The numbers are HTTP's.
enum class Status : uint16_t {
  Ok = 200,
  Invalid = 400,
  Unauthenticated = 401,
  Forbidden = 403,
  NotFound = 404,
  WrongMethod = 405,
  TooSlow = 408,
  TooLarge = 413,
  Compressed = 415,
  Overloaded = 429,
  HeadTooLarge = 431,
  Cancelled = 499,
  Internal = 500,
  Unavailable = 503,
  DeadlineExceeded = 504,
  OutOfMemory = 507,
};

struct StatusInfo {
  Status status;
  const char* label;   // in metrics
  const char* phrase;  // in HTTP's status line
  int grpc_code;
};

const StatusInfo& info_of(Status status);

class Failure : public std::runtime_error {
 public:
  Failure(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

template <typename... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw Failure(status, format_packed(pattern, fmt::make_format_args(args...)));
}

}  // namespace lw::server
