#include "cuda/background.h"

#include <array>
#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "base/format.h"
#include "base/log.h"
#include "base/os.h"

namespace lw::cuda::background {
namespace {

void warn_untuned(const std::exception& error) noexcept {
  try {
    log(LogLevel::Warning, text("a shape stays untuned: {}", error.what()));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no memory even for the message
  }
}

class Worker {
 public:
  // Never destroyed, since models may be released by static destructors. Releasing one must not allocate either.
  static Worker& get() {
    alignas(Worker) static std::array<std::byte, sizeof(Worker)> storage;
    static Worker& worker = *new (storage.data()) Worker;
    return worker;
  }

  void post(const void* owner, Job job) {
    const std::lock_guard lock(mutex_);
    if (is_exiting_) return;
    if (!thread_.joinable()) {
      thread_ = std::thread([this] { work(); });
      before_exit([] { get().shut_down(); });
    }
    jobs_.emplace_back(owner, std::move(job));
    changed_.notify_all();
  }

  void cancel(const void* owner) {
    std::unique_lock lock(mutex_);
    std::erase_if(jobs_, [&](const auto& job) { return job.first == owner; });
    if (running_ == owner) should_stop_ = true;
    changed_.wait(lock, [&] { return running_ != owner; });
  }

  bool is_busy() {
    const std::lock_guard lock(mutex_);
    return running_ != nullptr || !jobs_.empty();
  }

 private:
  // A job inside NVRTC or cuDNN would crash when their static objects are destroyed.
  void shut_down() {
    std::unique_lock lock(mutex_);
    is_exiting_ = should_stop_ = true;
    jobs_.clear();
    changed_.wait(lock, [&] { return running_ == nullptr; });
  }

  [[noreturn]] void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !jobs_.empty(); });
      running_ = jobs_.front().first;
      should_stop_ = false;
      Job job = std::move(jobs_.front().second);
      jobs_.pop_front();
      lock.unlock();
      try {
        std::exchange(job, nullptr)([this] { return should_stop_.load(); });
      } catch (const std::exception& error) {
        warn_untuned(error);
      }
      lock.lock();
      running_ = nullptr;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;  // guards all but should_stop_
  std::condition_variable changed_;
  std::list<std::pair<const void*, Job>> jobs_;
  const void* running_ = nullptr;
  bool is_exiting_ = false;
  std::atomic<bool> should_stop_ = false;
  std::thread thread_;
};

}  // namespace

void post(const void* owner, Job job) { Worker::get().post(owner, std::move(job)); }
void cancel(const void* owner) { Worker::get().cancel(owner); }
bool is_busy() { return Worker::get().is_busy(); }

}  // namespace lw::cuda::background
