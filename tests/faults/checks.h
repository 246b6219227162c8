#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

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
  HangWatch() { alarm(120); }
  HangWatch(const HangWatch&) = delete;
  HangWatch& operator=(const HangWatch&) = delete;
  ~HangWatch() { alarm(0); }
};

}  // namespace laneway::test
