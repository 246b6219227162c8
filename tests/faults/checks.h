#pragma once

#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "api/scorer.h"
#include "faults/injection.h"

namespace laneway::test {

// As scorer::is_right, but on the mock only the shapes can be.
inline testing::AssertionResult is_right_here(const std::string& device, const Tensors& outputs,
                                              const Tensors& inputs) {
  if (device != "cuda" || !gpu_is_mocked()) return scorer::is_right(outputs, inputs);
  return testing::AssertionResult(outputs["scores"].shape() == Shape{inputs["ids"].shape()[0], scorer::kClasses});
}

// Ends the process if it lives for two minutes.
class HangWatch {
 public:
  HangWatch()
      : thread_([over = over_.get_future()] {
          if (over.wait_for(std::chrono::minutes(2)) == std::future_status::timeout) std::abort();
        }) {}
  HangWatch(const HangWatch&) = delete;
  HangWatch& operator=(const HangWatch&) = delete;
  ~HangWatch() { over_.set_value(); }

 private:
  std::promise<void> over_;
  std::jthread thread_;
};

}  // namespace laneway::test
