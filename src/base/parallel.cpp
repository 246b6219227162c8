#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "base/os.h"

namespace lw {

void parallel_for(size_t count, const std::function<void(size_t)>& task, size_t most_threads) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;  // written by the one thread that sets `failed`
  const auto work = [&] {
    try {
      for (size_t i = next++; i < count && !failed; i = next++) task(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    const size_t threads = std::min({count, most_threads, static_cast<size_t>(usable_cores())});
    std::vector<std::jthread> helpers;
    try {
      for (size_t i = 1; i < threads; ++i) helpers.emplace_back(work);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that have started do it all
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lw
