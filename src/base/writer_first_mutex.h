#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace lw {

// Holds runs back for a moment: for the tuner, since a kernel that is timed beside others is timed wrongly, or for a
// fork. Runs take it as a shared lock. Unlike with std::shared_mutex, a steady flow of them starves nobody.
class WriterFirstMutex {
 public:
  void lock_shared() {
    for (++runs_; closed_; ++runs_) {
      unlock_shared();
      wait_until([&] { return !closed_; });
    }
  }

  void unlock_shared() {
    if (--runs_ == 0 && closed_) wake_all();
  }

  // For one thread at a time.
  void lock() {
    closed_ = true;
    wait_until([&] { return runs_ == 0; });
  }

  void unlock() {
    closed_ = false;
    wake_all();
  }

 private:
  // Not std::atomic::wait, for the reason in base/latch.h.
  void wait_until(const auto& holds) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, holds);
  }

  void wake_all() {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> runs_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace lw
