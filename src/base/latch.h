#pragma once

#include <condition_variable>
#include <mutex>

namespace lw {

// In place of std::latch. For Windows, GCC 12's library loses wake-ups in all that rests on std::atomic::wait: latches,
// barriers, semaphores and waits that take a stop token.
class Latch {
 public:
  explicit Latch(size_t count) : count_(count) {}

  void count_down() {
    const std::lock_guard lock(mutex_);
    if (--count_ == 0) opened_.notify_all();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    opened_.wait(lock, [&] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;  // guards count_
  std::condition_variable opened_;
  size_t count_;
};

}  // namespace lw
