#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "base/error.h"

namespace lw {

// Why a request that has started is to stop before its next stage. Only `request` is safe from any thread.
class Cancellation {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::milliseconds kBetweenAsking{20};

  Clock::time_point deadline = Clock::time_point::max();
  const std::function<bool()>* should_cancel = nullptr;

  void request() { is_requested_ = true; }
  bool is_requested() const { return is_requested_; }
  bool has_expired() const { return has_expired_; }

  bool is_due() {
    if (is_requested_ || has_expired_) return true;
    if (should_cancel == nullptr && deadline == Clock::time_point::max()) return false;
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return has_expired_ = true;
    if (asked_ == Clock::time_point()) asked_ = now;
    if (should_cancel == nullptr || now - asked_ < kBetweenAsking) return false;
    asked_ = now;
    if ((*should_cancel)()) request();
    return is_requested_;
  }

  void throw_if_due(const std::string& model_name) {
    if (!is_due()) return;
    if (has_expired_)
      fail(ErrorKind::DeadlineExceeded, "the request for {} had stages left at its deadline", model_name);
    fail(ErrorKind::Cancelled, "the request for {} was cancelled between its stages", model_name);
  }

 private:
  std::atomic<bool> is_requested_ = false;
  bool has_expired_ = false;
  Clock::time_point asked_;
};

}  // namespace lw
