// The threads of gRPC. Each has its own completion queue and its own calls, so they share no lock.
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "server/grpc/call.h"
#include "server/text_file.h"

namespace lw::server {

void GrpcLoop::await_call() {
  GrpcCall& call = calls.emplace_front(*this);
  call.await(calls.begin());
}

// Once the server has shut down, the calls that are awaited fail, and no more are added.
void GrpcLoop::run(const std::atomic<bool>& has_shut_down) {
  void* tag = nullptr;
  bool is_ok = false;
  for (Clock::time_point next_sweep; !has_shut_down || !calls.empty();) {
    const auto until = std::chrono::system_clock::now() + kBetweenSweeps;
    if (queue->AsyncNext(&tag, &is_ok, until) == grpc::CompletionQueue::GOT_EVENT) {
      const auto event = *static_cast<GrpcCall::Event*>(tag);
      event.call->handle(event, is_ok);
    }
    if (const Clock::time_point now = Clock::now(); now >= next_sweep) {
      for (GrpcCall& call : calls) call.sweep(now);
      next_sweep = now + kBetweenSweeps;
    }
  }
}

namespace {

// On each queue, so that a burst of calls need not wait for their objects.
constexpr int kCallsAwaited = 8;

std::shared_ptr<grpc::ServerCredentials> credentials_for(const Options& options) {
  if (options.tls_key.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({read_text_file(options.tls_key), read_text_file(options.tls_certificate)});
  return grpc::SslServerCredentials(tls);
}

void set_limits(grpc::ServerBuilder& builder, const Limits& limits) {
  const auto milliseconds = [](Seconds time) { return static_cast<int>(std::min(1e3 * time.count(), 1e9)); };
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::min<size_t>(limits.request_bytes, INT_MAX)));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(std::max(limits.buffered_bytes, Limits().buffered_bytes)));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, milliseconds(limits.client_time));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, milliseconds(kLongestIdle));
  // Otherwise a second server would share the port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // gRPC would measure a message only after it has inflated all of it.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
}

class GrpcListener final : public Transport {
 public:
  GrpcListener(Service& service, const Options& options, int threads) {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(join_address(options.host, *options.grpc_port), credentials_for(options), &port);
    builder.RegisterAsyncGenericService(&methods_);
    set_limits(builder, service.limits());
    for (int i = 0; i < threads; ++i) loops_.push_back({service, errands_, methods_, builder.AddCompletionQueue()});
    server_ = builder.BuildAndStart();
    if (!server_) {
      fail(ErrorKind::InvalidArgument,
           "cannot listen for gRPC on {}: the port is taken, the address is not this host's{}",
           printable(join_address(options.host, *options.grpc_port)),
           options.tls_key.empty() ? "" : ", or the certificate and its key are not valid");
    }
    address_ = join_address(options.host, port);
    for (GrpcLoop& loop : loops_) {
      for (int i = 0; i < kCallsAwaited; ++i) loop.await_call();
      loop.thread = std::thread([this, &loop] { loop.run(has_shut_down_); });
    }
  }

  ~GrpcListener() override {
    if (!has_shut_down_) drain(Clock::now());
    void* tag = nullptr;
    bool is_ok = false;
    for (GrpcLoop& loop : loops_) {
      loop.thread.join();
      loop.queue->Shutdown();
      while (loop.queue->Next(&tag, &is_ok)) {
      }
    }
  }

  std::string address() const override { return address_; }

  void drain(Clock::time_point deadline) override {
    using std::chrono::system_clock;
    server_->Shutdown(system_clock::now() +
                      std::chrono::duration_cast<system_clock::duration>(deadline - Clock::now()));
    has_shut_down_ = true;
  }

 private:
  grpc::AsyncGenericService methods_;
  std::list<GrpcLoop> loops_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
  std::atomic<bool> has_shut_down_ = false;
  Errands errands_;
};

}  // namespace

std::unique_ptr<Transport> listen_for_grpc(Service& service, const Options& options, int threads) {
  return std::make_unique<GrpcListener>(service, options, threads);
}

}  // namespace lw::server
