#include "base/writer_first_mutex.h"

#include <gtest/gtest.h>

#include <shared_mutex>

#include "support/threads.h"

namespace lw {
namespace {

// A lost wake-up hangs it.
TEST(WriterFirstMutex, LetsTheTunerInAloneAndWakesEveryone) {
  WriterFirstMutex timing;
  std::atomic<int> inside = 0;
  std::atomic<int> runs = 0;
  std::atomic<int> turns = 0;
  laneway::test::on_threads(4, [&](uint32_t thread) {
    while (turns < 2000) {
      if (thread == 0) {
        for (const int before = runs; runs == before;) std::this_thread::yield();
        const std::lock_guard alone(timing);
        EXPECT_EQ(inside, 0);
        ++turns;
      } else {
        const std::shared_lock beside_others(timing);
        ++inside;
        ++runs;
        std::this_thread::yield();
        --inside;
      }
    }
  });
}

}  // namespace
}  // namespace lw
