#pragma once

#include <laneway/laneway.hpp>
#include <optional>

namespace laneway::test {

// Keeps a request of the scorer in flight, and so a lane busy, while it lives. The request's output lies in a read-only
// page, and the thread that writes it waits in the handler of the fault. Only one may exist at a time.
class HeldLane {
 public:
  explicit HeldLane(const Model& scorer);
  HeldLane(const HeldLane&) = delete;
  HeldLane& operator=(const HeldLane&) = delete;
  ~HeldLane() { release(); }

  const Future& request() const { return *request_; }

  // Lets the request end, and checks its result.
  void release();

 private:
  std::optional<Future> request_;
};

// Returns once this many requests wait in the runtime's queues. Throws after a minute.
void wait_until_queued(const Runtime& runtime, uint64_t count);

}  // namespace laneway::test
