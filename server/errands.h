#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace lw::server {

// Runs the calls that may wait, so that no thread which serves sockets does. None waits for another: it starts a thread
// where all are busy, and the limits on connections and queues bound their number. Destroying it waits for them.
class Errands {
 public:
  Errands() = default;
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;

  ~Errands() {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
    changed_.notify_all();
  }

  // The errand must not throw. If this does, it has not been taken.
  void add(std::function<void()> errand) {
    const std::lock_guard lock(mutex_);
    if (threads_.size() <= errands_.size() + busy_) threads_.emplace_back([this] { work(); });
    errands_.push_back(std::move(errand));
    changed_.notify_one();
  }

 private:
  void work() {
    for (std::unique_lock lock(mutex_);; --busy_) {
      changed_.wait(lock, [&] { return !errands_.empty() || is_closing_; });
      if (errands_.empty()) return;
      std::function<void()> errand = std::move(errands_.front());
      errands_.pop_front();
      ++busy_;
      lock.unlock();
      std::exchange(errand, nullptr)();
      lock.lock();
    }
  }

  std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::deque<std::function<void()>> errands_;
  size_t busy_ = 0;
  bool is_closing_ = false;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace lw::server
