#pragma once

#include "server/service.h"

namespace lw::server {

// How often a thread that serves sockets looks for clients that have run out of time.
constexpr std::chrono::milliseconds kBetweenSweeps{100};

// A connection that carries no request for this long is closed.
constexpr std::chrono::minutes kLongestIdle{5};

inline Clock::time_point after(Seconds time) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
}

// A way for calls to come in, with threads of its own. Destroying it waits for its calls.
class Transport {
 public:
  virtual ~Transport() = default;

  // "127.0.0.1:8000"
  virtual std::string address() const = 0;

  // Takes no new clients, and gives up the calls that have not ended by the deadline. It may wait for that.
  virtual void drain(Clock::time_point deadline) = 0;
};

// `threads` serve the sockets.
std::unique_ptr<Transport> listen_for_http(Service& service, const Options& options, int threads);
std::unique_ptr<Transport> listen_for_grpc(Service& service, const Options& options, int threads);

// Puts an IPv6 address in brackets.
inline std::string join_address(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? text("{}:{}", host, port) : text("[{}]:{}", host, port);
}

}  // namespace lw::server
