#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace lw::cli {

// A thread that does one task at a time.
class Worker {
 public:
  ~Worker() {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    wake_.notify_one();
  }

  // The task before this one has ended.
  std::future<void> start(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    task_ = std::packaged_task<void()>(std::move(work));
    wake_.notify_one();
    return task_.get_future();
  }

 private:
  void serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return task_.valid() || is_stopping_; });
      if (!task_.valid()) return;
      std::packaged_task<void()> task = std::move(task_);
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;  // guards task_ and is_stopping_
  std::condition_variable wake_;
  std::packaged_task<void()> task_;
  bool is_stopping_ = false;
  std::jthread thread_{[this] { serve(); }};
};

}  // namespace lw::cli
