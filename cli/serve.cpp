#include "base/decimal.h"
#include "base/error.h"
#include "base/os.h"
#include "base/platform.h"
#include "cli/commands.h"
#include "cli/companions.h"
#include "server/options.h"

namespace lw::cli {
namespace {

constexpr int kDefaultHttpPort = 8000;
constexpr int kDefaultGrpcPort = 8001;

std::optional<int> parse_port(const std::string& port, int fallback, const char* option) {
  if (port.empty()) return fallback;
  if (port == "off") return std::nullopt;
  if (const std::optional<uint16_t> number = parse_integer<uint16_t>(port)) return *number;
  fail(ErrorKind::InvalidArgument, "{} is {}; expected a port, 0 for any that is free, or off", option, quote(port));
}

size_t count_or(std::optional<int64_t> count, size_t fallback, const char* option) {
  constexpr int64_t kMost = 1 << 18;
  if (count && (*count < 1 || *count > kMost)) {
    fail(ErrorKind::InvalidArgument, "{} is {}; expected 1 to {}", option, *count, kMost);
  }
  return count.value_or(fallback);
}

server::Seconds time_or(std::optional<double> seconds, server::Seconds fallback, const char* option) {
  constexpr double kMost = 86400;
  if (seconds && !(*seconds > 0 && *seconds <= kMost)) {
    fail(ErrorKind::InvalidArgument, "{} is {}; expected seconds above 0, up to {}", option, *seconds, kMost);
  }
  return server::Seconds(seconds.value_or(fallback.count()));
}

server::Limits limits_of(const ServeOptions& given) {
  server::Limits limits;
  if (!given.max_request_size.empty())
    limits.request_bytes = parse_budget(given.max_request_size, "--max-request-size");
  limits.buffered_bytes = given.max_buffered.empty() ? std::max(limits.buffered_bytes, limits.request_bytes)
                                                     : parse_budget(given.max_buffered, "--max-buffered");
  limits.request_bytes = std::min(limits.request_bytes, limits.buffered_bytes);
  limits.queue = count_or(given.max_queue, limits.queue, "--max-queue");
  limits.connections = count_or(given.max_connections, limits.connections, "--max-connections");
  limits.client_time = time_or(given.client_timeout, limits.client_time, "--client-timeout");
  limits.drain_time = time_or(given.drain_timeout, limits.drain_time, "--drain-timeout");
  return limits;
}

server::Options options_of(const ServeOptions& given) {
  server::Options options{.paths = given.paths,
                          .runtime = given.settings.for_runtime(),
                          .model = given.settings.for_model(),
                          .warms = given.warm,
                          .poll_time = time_or(given.poll, {}, "--poll"),
                          .allows_loading = given.allow_loading,
                          .allows_shared_memory = given.allow_shared_memory,
                          .host = given.host == "localhost" ? "127.0.0.1" : given.host,
                          .http_port = parse_port(given.http_port, kDefaultHttpPort, "--http-port"),
                          .grpc_port = parse_port(given.grpc_port, kDefaultGrpcPort, "--grpc-port"),
                          .insists_on_grpc = !given.grpc_port.empty(),
                          .tls_certificate = given.tls_certificate,
                          .tls_key = given.tls_key,
                          .token_file = given.token_file,
                          .limits = limits_of(given)};
  options.model.on_demand = given.on_demand;
  if (given.idle_timeout) options.model.idle_timeout = time_or(given.idle_timeout, {}, "--idle-timeout");
  if (!options.http_port && !options.grpc_port) fail(ErrorKind::InvalidArgument, "both ports are off");
  for (const std::string& argument : given.dims) {
    const size_t equals = argument.rfind('=');
    const std::optional<int32_t> size = parse_integer<int32_t>(trim_spaces(argument.substr(equals + 1)));
    if (equals == std::string::npos || size < 1) {
      fail(ErrorKind::InvalidArgument, "expected --dim NAME=SIZE, with a size above 0, got {}", quote(argument));
    }
    options.dims[std::string(trim_spaces(argument.substr(0, equals)))] = *size;
  }
  return options;
}

// A log gets a line for each step, and a terminal one that changes.
void show_progress(const std::string& model, size_t done, size_t steps) {
  constexpr size_t kWidth = 28;
  const size_t filled = kWidth * done / steps;
  const bool goes_on = done < steps && is_terminal(stderr);
  print(stderr, text("[{}{}] {}/{} {}{}", std::string(filled, '#'), std::string(kWidth - filled, '.'), done, steps,
                     printable(model), goes_on ? '\r' : '\n'));
}

int run_server(const server::Options& options) {
  server::Serve* run = nullptr;
  open_server().bind(run, server::kServeSymbol);
  std::string error;
  run(&options, &error);
  if (!error.empty()) throw std::runtime_error(error);
  return 0;
}

}  // namespace

SharedLibrary open_server() {
  if (kOnWindows) fail(ErrorKind::Unsupported, "the server runs only on Linux");
  constexpr const char* kFile = "liblaneway_server.so";
  const std::string name = find_companion(kFile).value_or(kFile).string();
  try {
    return SharedLibrary::open({&name, 1});
  } catch (const Error& error) {
    if (name != kFile) fail(ErrorKind::Unsupported, "the server lacks a library: {}", error.what());
    fail(ErrorKind::Unsupported,
         "this build has no server; build it again with these Debian packages, or their like: libboost-dev libssl-dev "
         "libsimdjson-dev prometheus-cpp-dev libprotobuf-dev protobuf-compiler pkgconf zlib1g-dev libgrpc++-dev");
  }
}

int serve(const ServeOptions& given) { return run_server(options_of(given)); }

int prepare(const ServeOptions& given) {
  server::Options options = options_of(given);
  options.warms = options.only_prepares = true;
  options.show_progress = show_progress;
  return run_server(options);
}

}  // namespace lw::cli
