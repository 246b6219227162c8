#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "api/table.h"
#include "support/devices.h"

namespace laneway::test {
namespace {

using OnDemandModels = DeviceTest;
LANEWAY_TEST_ON_DEVICES(OnDemandModels);

TEST_P(OnDemandModels, TakeTurnsInABudgetAndNoRequestFails) {
  constexpr int kModels = 6;
  // One of them never leaves, and a tensor takes another's room now and then.
  const Runtime tight({.device = device(), .memory_budget = table::budget_for(kModels, 3), .max_lanes = 6});
  std::vector<Model> models;
  models.reserve(kModels);
  for (int number = 0; number < kModels; ++number)
    models.push_back(tight.load(table::write(number), {.on_demand = number > 0}));
  const uint64_t compiled = tight.stats().variants_compiled;
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (unsigned seed = 0; seed < 6; ++seed) {
    threads.emplace_back([&, seed] {
      std::minstd_rand draws(seed + 1);
      for (int64_t row = 0; row < 1000; row += 100) {
        const auto number = static_cast<int64_t>(draws() % kModels);
        const Model& model = models[number];
        const Tensors inputs = table::inputs(row);
        EXPECT_TRUE(table::is_right(seed % 2 == 0 ? model.run(inputs) : model.submit(inputs).get(), number, row));
        if (seed == 0) tight.allocate(Memory::Device, DType::UInt8, {table::kWeightBytes});
      }
    });
  }
  threads.clear();
  const Stats stats = tight.stats();
  EXPECT_EQ(stats.failed, 0U);
  EXPECT_EQ(stats.variants_compiled, compiled);
  EXPECT_LE(stats.peak_device_bytes, stats.memory_budget);
}

TEST_P(OnDemandModels, LeaveWhenIdleButNotWhileAnotherHandleKeepsThem) {
  const Runtime runtime({.device = device()});
  const auto await_leaving = [&] {
    while (runtime.stats().weight_bytes > 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  };
  const ModelOptions brief{.on_demand = true, .idle_timeout = std::chrono::milliseconds(1)};
  std::optional<Model> kept = runtime.load(table::write(1));
  const Model model = runtime.load(table::write(1), brief);
  std::this_thread::sleep_for(std::chrono::milliseconds(150));
  EXPECT_EQ(runtime.stats().weight_bytes, table::kWeightBytes);
  EXPECT_TRUE(table::is_right(kept->run(table::inputs(7)), 1, 7));
  kept.reset();
  await_leaving();
  EXPECT_TRUE(table::is_right(model.run(table::inputs(1023)), 1, 1023));
  await_leaving();
  EXPECT_TRUE(table::is_right(runtime.load(table::write(1)).run(table::inputs(9)), 1, 9));
  EXPECT_THROW(runtime.load(table::write(1), {.idle_timeout = std::chrono::seconds(1)}), InvalidArgument);
}

}  // namespace
}  // namespace laneway::test
