#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "server/protocol/documents.h"

namespace lw::server {

struct Histogram {
  static constexpr std::array kBounds{1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                      0.05, 0.1,    0.25, 0.5,  1.0,    2.5,  10.0};

  std::array<uint64_t, kBounds.size() + 1> counts{};  // of the times up to each bound, in seconds, and past the last

  void add(std::chrono::duration<double> time) {
    ++counts.at(std::ranges::lower_bound(kBounds, time.count()) - kBounds.begin());
  }
};

struct Outcome {
  Status status = Status::Cancelled;
  std::chrono::nanoseconds total{0};
  std::chrono::nanoseconds queued{0};
  std::chrono::nanoseconds computed{0};
  size_t batch_size = 0;  // 0 if it never ran
  uint64_t rows = 1;
};

// The inference requests for one name, or for one of its versions. Safe from any thread.
class Usage {
 public:
  struct Figures {
    UsageFacts facts;
    std::map<Status, uint64_t> errors;
    Histogram total;  // of those that succeeded
    Histogram queued;
    Histogram computed;
  };

  void record(const Outcome& outcome) {
    const std::lock_guard lock(mutex_);
    UsageFacts& facts = figures_.facts;
    facts.latest = std::chrono::system_clock::now();
    if (outcome.status != Status::Ok) {
      facts.failed.add(outcome.total);
      ++figures_.errors[outcome.status];
      return;
    }
    facts.rows += outcome.rows;
    facts.succeeded.add(outcome.total);
    facts.queued.add(outcome.queued);
    facts.computed.add(outcome.computed);
    facts.by_batch_size[outcome.batch_size].add(outcome.computed);
    figures_.total.add(outcome.total);
    figures_.queued.add(outcome.queued);
    figures_.computed.add(outcome.computed);
  }

  Figures figures() const {
    const std::lock_guard lock(mutex_);
    return figures_;
  }

  std::atomic<size_t> in_flight = 0;

 private:
  mutable std::mutex mutex_;
  Figures figures_;
};

}  // namespace lw::server
