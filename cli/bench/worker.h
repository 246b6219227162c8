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
  // The task before this one has ended.
  std::future<void> start(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    task_ = std::packaged_task<void()>(std::move(work));
    wake_.notify_one();
    return task_.get_future();
  }

 private:
  void serve(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      if (!wake_.wait(lock, stop, [&] { return task_.valid(); })) return;
      std::packaged_task<void()> task = std::move(task_);
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;  // guards task_
  std::condition_variable_any wake_;
  std::packaged_task<void()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace lw::cli
