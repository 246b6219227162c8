// Running a test on each device that runs Laneway's own engine:
//
//   using Softmax = DeviceTest;
//   LANEWAY_TEST_ON_DEVICES(Softmax);
//   TEST_P(Softmax, SumsToOne) { const Model model = runtime().load(...); }
#pragma once

#include <gtest/gtest.h>

#include <laneway/laneway.hpp>
#include <optional>
#include <string>

// Leaves the test where there is no GPU: as skipped, or as failed if LANEWAY_REQUIRE_GPU=1.
#define LANEWAY_NEEDS_GPU()                                                                   \
  do {                                                                                        \
    if (const auto& reason = ::laneway::test::why_no_gpu()) {                                 \
      if (::laneway::test::gpu_is_required()) FAIL() << "a GPU is required, but " << *reason; \
      GTEST_SKIP() << "needs a GPU: " << *reason;                                             \
    }                                                                                         \
  } while (false)

#define LANEWAY_TEST_ON_DEVICES(Suite)                                    \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("reference", "cuda"), \
                           [](const auto& instance) { return instance.param; })

namespace laneway::test {

// Empty where there is one.
const std::optional<std::string>& why_no_gpu();
bool gpu_is_required();

// One for the whole process, since opening a GPU is slow.
const Runtime& shared_runtime(const std::string& device);

class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (device() == "cuda") LANEWAY_NEEDS_GPU();
  }

  static const std::string& device() { return GetParam(); }
  static const Runtime& runtime() { return shared_runtime(device()); }
};

}  // namespace laneway::test
