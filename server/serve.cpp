// The server's life: listen, load, serve until a signal or a fatal error, drain.
#include <csignal>
#include <cstdio>
#include <future>

#include "base/log.h"
#include "base/os.h"
#include "base/process.h"
#include "server/transport.h"

namespace lw::server {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks{20};

// So that whoever probes the health is told, rather than finding the port closed.
constexpr std::chrono::seconds kTimeToShowFailure{1};

// One thread moves 2 to 3 GB/s from a socket. The other cores are left to the batches.
constexpr int kMostSocketThreads = 8;

std::atomic<bool> is_asked_to_stop = false;

// A second signal ends the process at once.
void ask_to_stop(int /*signal*/) {
  is_asked_to_stop = true;
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, SIG_DFL));
}

void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, ask_to_stop));
#ifdef SIGPIPE
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
#endif
}

struct Listener {
  const char* protocol;
  std::unique_ptr<Transport> transport;
};

std::vector<Listener> listen(Service& service, const Options& options) {
  const int threads = std::clamp(usable_cores() / 2, 2, kMostSocketThreads);
  std::vector<Listener> listeners;
  if (options.http_port) listeners.push_back({"HTTP", listen_for_http(service, options, threads)});
  if (options.grpc_port) {
#ifdef LANEWAY_WITH_GRPC
    listeners.push_back({"gRPC", listen_for_grpc(service, options, threads)});
#else
    constexpr const char* kLacking = "this build serves no gRPC; install libgrpc++-dev and build again";
    if (options.insists_on_grpc || listeners.empty()) fail(ErrorKind::Unsupported, "{}", kLacking);
    log(LogLevel::Notice, kLacking);
#endif
  }
  const std::string address = listeners.at(0).transport->address();
  if (!address.starts_with("127.") && !address.starts_with("[::1]")) {
    if (options.token_file.empty()) {
      log(LogLevel::Warning, "anyone who reaches this host may call the server; --token-file restricts that");
    } else if (options.tls_key.empty()) {
      log(LogLevel::Warning, "the token travels unencrypted; --tls-certificate and --tls-key protect it");
    }
  }
  return listeners;
}

// A fatal error poisons the GPU's context, so that every later call fails. Any other leaves it working.
std::string check_device(const Service& service) {
  try {
    service.runtime().synchronize();
    return "";
  } catch (const laneway::Error& error) {
    return text("{} has failed, and only a new process can use it again: {}", service.runtime().device(), error.what());
  }
}

// Gives the failure that has ended it, or nothing.
std::string serve_until_stopped(Service& service, const Options& options, std::future<void>& polling) {
  Clock::time_point next_poll = after(options.poll_time);
  for (; !is_asked_to_stop; std::this_thread::sleep_for(kBetweenLooks)) {
    if (service.suspects_device.exchange(false)) {
      if (std::string failure = check_device(service); !failure.empty()) {
        service.health = Service::Health::Broken;
        std::this_thread::sleep_for(kTimeToShowFailure);
        return failure;
      }
    }
    for (const auto& served : service.repository().served()) {
      if (served->sequences) served->sequences->drop_idle();
    }
    const bool is_polling = polling.valid() && polling.wait_for(Seconds::zero()) != std::future_status::ready;
    if (is_polling) next_poll = after(options.poll_time);
    if (options.poll_time == Seconds::zero() || Clock::now() < next_poll) continue;
    polling = std::async(std::launch::async, [&] { service.repository().poll(); });
    next_poll = after(options.poll_time);
  }
  service.health = Service::Health::Draining;
  log(LogLevel::Notice, "draining");
  return "";
}

void prepare(const Options& options) {
  Service service(options);
  if (options.runtime.device == "auto" && !service.runtime().device().starts_with("cuda"))
    fail(ErrorKind::DeviceUnavailable, "there is no GPU to prepare for; `laneway doctor` says why");
  service.repository().load_all([] { return false; });
}

std::string serve(const Options& options) {
  catch_signals();
  raise_open_file_limit();
  Service service(options);
  const std::vector<Listener> listeners = listen(service, options);
  service.repository().load_all([] { return is_asked_to_stop.load(); });
  if (!is_asked_to_stop) {
    service.health = Service::Health::Serving;
    const std::string addresses = join(listeners, ", ", [](const Listener& listener) {
      return text("{} on {}", listener.protocol, listener.transport->address());
    });
    std::puts(text("ready on {}: {}", service.runtime().device(), addresses).c_str());
    static_cast<void>(std::fflush(stdout));
  }
  std::future<void> polling;  // on a thread of its own, so that a long load delays no drain
  std::string failure = serve_until_stopped(service, options, polling);
  const Clock::time_point deadline = after(failure.empty() ? options.limits.drain_time : kTimeToShowFailure);
  for (const Listener& listener : listeners) listener.transport->drain(deadline);
  return failure;
}

}  // namespace

extern "C" LANEWAY_API void laneway_serve(const Options* options, std::string* error) {
  try {
    if (options->only_prepares) return prepare(*options);
    *error = serve(*options);
  } catch (const std::exception& failure) {
    *error = failure.what();
  }
}

}  // namespace lw::server
