#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace laneway::test {

// Calls task(0) to task(count - 1) at once, each on a new thread, and waits. An exception fails the test.
inline void on_threads(uint32_t count, const std::function<void(uint32_t)>& task) {
  std::vector<std::jthread> threads(count);
  for (uint32_t i = 0; i < count; ++i) {
    threads[i] = std::jthread([&task, i] { EXPECT_NO_THROW(task(i)); });
  }
}

}  // namespace laneway::test
