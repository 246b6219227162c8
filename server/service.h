// What the calls do, whichever transport brings them.
#pragma once

#include "server/models/repository.h"
#include "server/regions.h"

namespace lw::server {

using Clock = std::chrono::steady_clock;

// A share of a counter, which it gives back when it ends.
class Share {
 public:
  explicit Share(std::atomic<size_t>& counter) : counter_(counter) {}
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { release(); }

  // False, and nothing is taken, if the counter would pass the limit.
  bool try_add(size_t amount, size_t limit);
  void add(size_t amount) { try_add(amount, SIZE_MAX); }
  void release() { counter_ -= std::exchange(amount_, 0); }

 private:
  std::atomic<size_t>& counter_;
  size_t amount_ = 0;
};

// Memory for a transport to read a request into.
struct Inlet {
  char* data = nullptr;
  Bytes bytes;
};

// Inside a catch block: how to tell a client of the exception.
Failure current_failure();

// Safe from any thread.
class Service {
 public:
  enum class Health : uint8_t { Starting, Serving, Draining, Broken };

  explicit Service(const Options& options);

  const Limits& limits() const { return options_.limits; }
  Repository& repository() { return repository_; }
  Regions& regions();  // refuses unless shared memory is allowed
  const laneway::Runtime& runtime() const { return runtime_; }

  // `authorization` is the header of that name.
  void authorise(Verb verb, std::string_view authorization) const;

  // Whether the call may wait for files or a load, so that it is for an errand.
  bool takes_long(const Call& call) const;

  // For any verb that runs no model. A health check that fails has its status set, but is no error to gRPC.
  struct Answer {
    Status status = Status::Ok;
    std::string body;
  };
  Answer answer(const Call& call, Format format);

  // Throws TooLarge, or Overloaded.
  void charge(Share& share, uint64_t bytes, uint64_t bytes_so_far = 0) const;

  // It is charged, and byte `aligned_at` suits any type. One for a tensor of some size is pinned, so that the GPU
  // reads it from where the socket put it.
  Inlet allocate(uint64_t bytes, size_t aligned_at, bool holds_tensors, uint64_t bytes_so_far = 0);

  std::atomic<Health> health = Health::Starting;
  std::atomic<bool> suspects_device = false;
  std::atomic<size_t> buffered_bytes = 0;
  std::atomic<size_t> http_connections = 0;
  std::atomic<size_t> grpc_calls = 0;
  Usage unplaced;  // inference requests that got no further than to name a model

 private:
  bool is_ready(const Call& call) const;
  std::string text_models_of(const Call& call) const;
  std::string metadata_of(const Call& call, Format format) const;
  std::vector<UsageFacts> usage_of(const Call& call) const;

  const Options& options_;
  const std::string token_;
  const laneway::Runtime runtime_;
  TextWorkers text_workers_;
  Regions regions_;
  Repository repository_;
};

// In Prometheus's text format.
std::string describe_metrics(Service& service);

}  // namespace lw::server
