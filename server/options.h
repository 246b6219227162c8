// What `laneway serve` hands to the server, which is a library of its own so that the command needs none of its
// dependencies. Both come from one build.
#pragma once

#include <chrono>
#include <laneway/laneway.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lw::server {

using Seconds = std::chrono::duration<double>;

struct Limits {
  size_t request_bytes = size_t{64} << 20U;
  size_t buffered_bytes = size_t{1} << 30U;  // of all requests and responses together
  size_t queue = 256;                        // requests that wait or run, for each model
  size_t connections = 1024;                 // of HTTP; and as many calls of gRPC
  Seconds client_time{30};                   // to send a request, or to take a response
  Seconds drain_time{30};
};

struct Options {
  std::vector<std::string> paths;
  laneway::RuntimeOptions runtime;
  laneway::ModelOptions model;
  bool warms = false;
  std::map<std::string, int64_t> dims;  // the sizes to warm for
  Seconds poll_time{0};                 // 0 for never
  bool allows_loading = false;
  bool allows_shared_memory = false;

  // For `laneway prepare`, which ends once the models are warm.
  bool only_prepares = false;
  std::function<void(const std::string& model, size_t done, size_t steps)> show_progress;

  std::string host = "127.0.0.1";
  std::optional<int> http_port;  // empty for off; 0 for any that is free
  std::optional<int> grpc_port;
  bool insists_on_grpc = false;  // otherwise a build without it goes on
  std::string tls_certificate;   // these three are paths, or empty
  std::string tls_key;
  std::string token_file;
  Limits limits;
};

// Serves until a signal or a failure, and then gives the failure's message or nothing.
using Serve = void(const Options* options, std::string* error);
constexpr const char* kServeSymbol = "laneway_serve";

}  // namespace lw::server
