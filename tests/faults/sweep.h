// Each allocation, compile, capture and launch fails in turn: once, and then also with all that come after it.
#pragma once

#include <functional>
#include <iostream>

#include "faults/checks.h"
#include "faults/ort_wrapper.h"
#include "support/devices.h"

#define LANEWAY_TEST_ON_ORT(Suite) \
  INSTANTIATE_TEST_SUITE_P(OnOrt, Suite, testing::Values("cpu"), [](const auto& instance) { return instance.param; })

namespace laneway::test {

// Calls Laneway where faults reach it. False if that fails in a way that a fault, or an `Expected` error, explains.
template <typename Expected = std::bad_alloc, typename Call>
bool attempt(const Call& call) {
  try {
    const Exposure exposed(true);
    call();
    return true;
  } catch (const std::bad_alloc&) {  // from the header, in the caller's own code
    return false;
  } catch (const Error& error) {
    const bool is_typed = error.status() == LANEWAY_OUT_OF_MEMORY || error.status() == LANEWAY_DEVICE_ERROR;
    EXPECT_TRUE((is_typed && Fault::has_struck()) || dynamic_cast<const Expected*>(&error) != nullptr) << error.what();
    return false;
  }
}

// Once its models are gone.
inline void expect_nothing_held(const Runtime& runtime) {
  // The driver lets go of a caller's graph on a thread of its own.
  for (runtime.trim(); runtime.stats().tensor_bytes > 0; runtime.trim())
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  const Stats stats = runtime.stats();
  EXPECT_EQ(stats.queued + stats.running + stats.models + stats.graphs, 0U);
  EXPECT_EQ(stats.device_bytes, stats.reserve_bytes);
}

// A `User` is made from the device's name, and has expect_all_is_well() for when the fault is over.
template <typename User>
void sweep(const std::string& device, Site site, const std::function<void(User&)>& prepare,
           const std::function<void(User&)>& under_fault) {
  const auto try_case = [&](int64_t earlier, bool persists, bool fills_caches = false) {
    SCOPED_TRACE(testing::Message() << "call " << earlier << (persists ? " and all later ones fail" : " fails"));
    const HangWatch watch;
    const auto handles = live_handles();
    {
      User user{device};
      prepare(user);
      {
        const Fault fault(site, earlier, persists);
        under_fault(user);
      }
      user.expect_all_is_well();
    }
    if (fills_caches) return;
    EXPECT_EQ(live_handles(), handles);
  };
  try_case(INT64_MAX, false, true);
  try_case(INT64_MAX, false);
  const int64_t calls = Fault::calls();
  ASSERT_GT(calls, 0);
  const int64_t stride = stride_over(calls);
  for (int64_t call = 0; call < calls; call += stride) {
    if (testing::Test::HasFailure()) return;
    try_case(call, false);
    try_case(call, true);
  }
  std::cout << (calls + stride - 1) / stride << " of " << calls << " calls failed in turn\n";
}

// NVIDIA's libraries cannot be expected to survive a failed `new`, so on `cuda` these need the mock.
class FailingHost : public DeviceTest {
 protected:
  void SetUp() override {
    if (device() == "cuda" && !gpu_is_mocked()) GTEST_SKIP() << "needs the mock GPU";
    wrap_ort();
  }
};

}  // namespace laneway::test
