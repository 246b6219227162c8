#include "base/host_copy.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/os.h"

namespace lw {
namespace {

constexpr size_t kPieceBytes = size_t{256} * 1024;

// Below this, the copy is over before a thread has woken.
constexpr size_t kLeastSharedBytes = size_t{2} << 20U;

class Copy {
 public:
  Copy(std::byte* to, const std::byte* from, size_t bytes)
      : to_(to), from_(from), bytes_(bytes), is_done_((bytes + kPieceBytes - 1) / kPieceBytes) {}

  // False once all are taken.
  bool copy_next_piece() {
    const size_t piece = next_++;
    if (piece >= is_done_.size()) return false;
    const size_t first = piece * kPieceBytes;
    std::memcpy(to_ + first, from_ + first, std::min(kPieceBytes, bytes_ - first));
    is_done_[piece] = true;
    return true;
  }

  // The end of what is complete from the start, which `known` bytes are.
  size_t complete_bytes(size_t known) const {
    while (known < bytes_ && is_done_[known / kPieceBytes]) known = std::min(known + kPieceBytes, bytes_);
    return known;
  }

  // Copies the rest, and waits for the pieces that others have taken.
  void finish() {
    while (complete_bytes(0) < bytes_) {
      if (!copy_next_piece()) std::this_thread::yield();
    }
  }

 private:
  std::byte* to_;
  const std::byte* from_;
  size_t bytes_;
  std::atomic<size_t> next_ = 0;
  std::vector<std::atomic<bool>> is_done_;
};

class Helpers {
 public:
  // Never destroyed, since a request may still run while the process exits.
  static Helpers& get() {
    static Helpers& helpers = *new Helpers;
    return helpers;
  }

  void offer(std::shared_ptr<Copy> copy) {
    const std::lock_guard lock(mutex_);
    if (!copy_) copy_ = std::move(copy);
    offered_.notify_all();
  }

 private:
  Helpers() {
    try {
      for (int i = 0; i < std::min(usable_cores() / 2, 5); ++i) threads_.emplace_back([this] { help(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): callers copy what no helper takes
    }
  }

  [[noreturn]] void help() {
    std::unique_lock lock(mutex_);
    while (true) {
      offered_.wait(lock, [&] { return copy_ != nullptr; });
      const std::shared_ptr<Copy> copy = copy_;
      lock.unlock();
      while (copy->copy_next_piece()) {
      }
      lock.lock();
      if (copy_ == copy) copy_.reset();
    }
  }

  std::mutex mutex_;  // guards copy_
  std::condition_variable offered_;
  std::shared_ptr<Copy> copy_;
  std::vector<std::thread> threads_;
};

}  // namespace

void copy_in_pieces(std::byte* to, const std::byte* from, size_t bytes,
                    const std::function<void(size_t first, size_t end)>& copied) {
  if (bytes <= kPieceBytes) {
    std::memcpy(to, from, bytes);
    if (copied) copied(0, bytes);
    return;
  }
  const auto copy = std::make_shared<Copy>(to, from, bytes);
  if (bytes >= kLeastSharedBytes) Helpers::get().offer(copy);
  try {
    for (size_t reported = 0; reported < bytes;) {
      if (!copy->copy_next_piece()) std::this_thread::yield();
      const size_t complete = copy->complete_bytes(reported);
      if (complete > reported && copied) copied(reported, complete);
      reported = complete;
    }
  } catch (...) {
    copy->finish();  // no helper may touch the memory after this call
    throw;
  }
}

}  // namespace lw
