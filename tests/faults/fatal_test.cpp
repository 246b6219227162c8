// A fatal error ends the context for good, so the test runs in a child process.
#include <cstdlib>
#include <iostream>

#include "api/gpu.h"
#include "base/latch.h"
#include "cuda/step.h"
#include "faults/checks.h"
#include "support/errors.h"

namespace laneway::test {
namespace {

void launch_a_trap() {
  lw::cuda::Gpu& gpu = lw::cuda::Gpu::get(0);
  const lw::cuda::Kernel kernel = gpu.load_kernel(
      lw::text("extern \"C\" __global__ void {}() {{ __trap(); }}", lw::codegen::kEntryPoint), gpu.target);
  const Context context(Context::kPrimary);
  const Stream stream;
  lw::cuda::launch_kernel(kernel.get(), {}, stream.get(), false, nullptr);
  driver().cuStreamSynchronize(stream.get());
}

// A child's assertions would not be reported.
void require(const testing::AssertionResult& result, const char* subject) {
  if (result) return;
  std::cerr << subject << ": " << result.message() << '\n';
  std::_Exit(1);
}

void require_restart(const char* subject, const std::function<void()>& action) {
  require(throws<DeviceError>(action, "restart the process"), subject);
}

void meet_a_fatal_error() {
  const HangWatch watch;
  const Runtime runtime({.device = "cuda", .max_lanes = 2, .max_queue = 4});
  const Model model = scorer::load(runtime);
  const Tensors inputs = clone(scorer::inputs(1), Memory::Pinned);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Device);
  const Stream stream;

  const auto run = [&] { model.run(inputs); };
  const auto enqueue = [&] { model.enqueue(stream.get(), inputs, outputs).wait(); };
  const auto submit = [&] {
    std::vector<Future> futures;
    while (futures.size() < 16) futures.push_back(model.submit(inputs));
    for (const Future& future : futures) future.get();
  };
  const std::vector<std::pair<const char*, std::function<void()>>> ways{
      {"run", run}, {"enqueue", enqueue}, {"submit", submit}};

  constexpr int kWaiters = 12;
  lw::Latch all_are_busy(kWaiters);
  std::vector<std::jthread> waiters(kWaiters);
  for (int i = 0; i < kWaiters; ++i) {
    waiters[i] = std::jthread([&, way = ways[i % ways.size()]] {
      way.second();
      all_are_busy.count_down();
      require_restart(way.first, [&] {
        while (true) way.second();
      });
    });
  }
  all_are_busy.wait();
  launch_a_trap();
  const auto start = std::chrono::steady_clock::now();
  waiters.clear();
  require(testing::AssertionResult(std::chrono::steady_clock::now() - start < std::chrono::seconds(5)), "waiting");

  for (const auto& [name, way] : ways) require_restart(name, way);
  require_restart("synchronize", [&] { runtime.synchronize(); });  // by which the server tells
  require_restart("load", [&] { runtime.load(scorer::bytes()); });
  require_restart("a new runtime, which must not fall back to the CPU", [] { const Runtime another; });
}

TEST(GpuDeathTest, AfterAFatalErrorAllWaitersFailAtOnceAndAreToldToRestart) {
  LANEWAY_NEEDS_GPU();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Context context(Context::kPrimary);
  EXPECT_EXIT((meet_a_fatal_error(), std::exit(0)), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace laneway::test
