#pragma once

#include <atomic>

namespace lw::cuda {

// Lets the tuner have the GPU to itself for a moment, since a kernel that is timed beside others is timed wrongly.
// Runs take it as a shared lock. Unlike std::shared_mutex, a steady flow of them cannot starve the tuner.
class Turnstile {
 public:
  void lock_shared() {
    for (++runs_; closed_; ++runs_) {
      unlock_shared();
      closed_.wait(true);
    }
  }

  void unlock_shared() {
    if (--runs_ == 0 && closed_) runs_.notify_one();
  }

  // For one thread at a time.
  void lock() {
    closed_ = true;
    for (int runs = runs_; runs != 0; runs = runs_) runs_.wait(runs);
  }

  void unlock() {
    closed_ = false;
    closed_.notify_all();
  }

 private:
  std::atomic<int> runs_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace lw::cuda
