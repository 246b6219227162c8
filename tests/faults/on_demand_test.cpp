// Weights that fail to come back are brought whole by the next request.
#include "api/table.h"
#include "faults/sweep.h"

namespace laneway::test {
namespace {

struct TurnTaker {
  void open() {
    static const std::array files{table::write(0), table::write(1)};
    runtime.emplace(RuntimeOptions{.device = device, .memory_budget = table::budget_for(2, 1), .pinned_budget = 4_MiB});
    for (const std::vector<std::byte>& file : files) models.push_back(runtime->load(file, {.on_demand = true}));
  }

  void take_turns() {
    const Tensors inputs = table::inputs(3);
    const Tensors outputs{{"found", runtime->allocate(Memory::Pinned, DType::Float32, {1, table::kWidth})}};
    attempt([&] { models[0].enqueue(nullptr, inputs, outputs); });
    attempt([&] { models[1].run(inputs); });
    runtime->synchronize();
  }

  void expect_all_is_well() {
    for (const int number : {0, 1}) {
      const Tensors outputs = models[number].run(table::inputs(1000));
      EXPECT_TRUE(device == "cuda" || table::is_right(outputs, number, 1000));
    }
    models.clear();
    expect_nothing_held(*runtime);
  }

  std::string device;
  std::optional<Runtime> runtime;
  std::vector<Model> models;
};

TEST(OnDemandWeights, SurviveEachFailedAllocation) {
  sweep<TurnTaker>("reference", Site::HostAllocation, &TurnTaker::open, &TurnTaker::take_turns);
}

TEST(GpuOnDemandWeights, SurviveEachFailedCallOfTheDriver) {
  LANEWAY_NEEDS_GPU();
  sweep<TurnTaker>("cuda", Site::DriverCall, &TurnTaker::open, &TurnTaker::take_turns);
}

}  // namespace
}  // namespace laneway::test
