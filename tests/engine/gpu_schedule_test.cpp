// A shape's way from plain launches to a tuned graph.
#include <chrono>
#include <set>

#include "cuda/schedule_cache.h"
#include "cuda/tuner.h"
#include "engine/gpu_rig.h"
#include "support/devices.h"
#include "support/threads.h"

namespace lw::test {
namespace {

class GpuSchedules : public testing::Test {
 protected:
  struct Outcome {
    std::shared_ptr<const cuda::Schedule> schedule;
    bool replayed_graph = false;
  };

  void SetUp() override {
    LANEWAY_NEEDS_GPU();
    program_ = rig_.emplace().load(plan_);
    schedules_.emplace(*program_, rig_->shared());
  }

  static cuda::Gpu& gpu() { return GpuRig::gpu(); }
  std::unique_ptr<cuda::RunLane> new_lane() const { return rig_->new_lane(); }
  cuda::SharedResources& shared() const { return rig_->shared(); }
  cuda::DriverMemory& driver_memory() const { return *shared().driver_memory; }
  std::unique_ptr<cuda::Program> load(const plan::Plan& plan) const { return rig_->load(plan); }
  size_t graphs() const { return driver_memory().graphs(); }

  // Runs `rows` rows, and checks the result.
  Outcome run(cuda::RunLane& lane, int64_t rows) {
    const cuda::Gpu::Scope scope(gpu());
    const std::vector<Tensor> inputs = inputs_for(plan_, {rows});
    const cuda::ScheduleCache::Use use = schedules_->use(plan::bind(plan_, {rows}), true);
    cuda::Placement& placement = schedules_->place(use, *lane.arena());
    EXPECT_TRUE(
        are_close(GpuRig::run(plan_, lane, *use.schedule, placement, inputs), expected_outputs(plan_, inputs), 3e-3));
    return {use.schedule, placement.has_graphs};
  }

  void count_use(int64_t rows) { schedules_->use(plan::bind(plan_, {rows}), true); }

 private:
  plan::Plan plan_ = plan_of(find_case("DeepResidual"));
  std::optional<GpuRig> rig_;
  std::unique_ptr<cuda::Program> program_;
  std::optional<cuda::ScheduleCache> schedules_;
};

TEST_F(GpuSchedules, ARecurringShapeIsTunedWhileItKeepsRunning) {
  const Outcome first = run(*new_lane(), 2);
  EXPECT_FALSE(first.replayed_graph);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  laneway::test::on_threads(2, [&](uint32_t) {
    const auto lane = new_lane();
    Outcome latest = first;
    while (latest.schedule == first.schedule && std::chrono::steady_clock::now() < deadline) latest = run(*lane, 2);
    EXPECT_NE(latest.schedule, first.schedule);
    EXPECT_TRUE(latest.replayed_graph);
  });
}

TEST_F(GpuSchedules, AGraphOutlastsItsArenasMemoryAndGoesWithItsShape) {
  const auto lane = new_lane();
  for (int i = 0; i < 4; ++i) run(*lane, 2);
  lane->trim();
  EXPECT_TRUE(run(*lane, 2).replayed_graph);
  EXPECT_EQ(graphs(), 1);
  for (int64_t rows = 3; rows < 3 + 256; ++rows) count_use(rows);
  EXPECT_EQ(graphs(), 0);
}

TEST_F(GpuSchedules, BranchesGiveTheBitsOfPlainLaunches) {
  const plan::Plan plan = plan_of({"", [](ir::Builder& b) {
                                     const ir::Value x = b.input(kFloat, {b.add_size("m"), 128});
                                     std::vector<ir::Value> towers(6, x);
                                     for (size_t step = 0; step < 60; ++step) {
                                       ir::Value& y = towers[step % 6];
                                       y = matmul(b, y, weights(b, {128, 128}, 0.15));
                                       if (step % 7 == 0) y = binary(b, ir::Op::Add, y, towers[(step + 2) % 6]);
                                     }
                                     return towers;
                                   }});
  const auto program = load(plan);
  const auto lane = new_lane();
  const cuda::Gpu::Scope scope(gpu());
  for (const int64_t rows : {1, 70}) {
    const cuda::Schedule schedule(*program, plan::bind(plan, {rows}), program->first_choices({rows}));
    const std::vector<uint8_t>& branches = schedule.binding().branches;
    ASSERT_GT(std::set(branches.begin(), branches.end()).size(), 3);
    const auto plain = schedule.place(lane->arena()->base());
    cuda::Placement& placement = schedule.placement_in(*lane->arena());
    ASSERT_TRUE(schedule.build_graphs(placement, driver_memory()) && placement.has_graphs);
    for (uint32_t seed = 0; seed < 50; ++seed) {
      const std::vector<Tensor> inputs = inputs_for(plan, {rows}, seed);
      ASSERT_TRUE(are_close(GpuRig::run(plan, *lane, schedule, placement, inputs),
                            GpuRig::run(plan, *lane, schedule, *plain, inputs), 0));
    }
  }
}

TEST_F(GpuSchedules, TuningLeavesOutAStepThatTheNextOneDoes) {
  const auto build = [](ir::Builder& b) {
    const ir::Dims shape{1, b.add_size("n"), 64};
    const ir::Value data = b.input(kFloat, {1, 50, 64});
    const ir::Value targets = b.map(
        {1, shape[1]}, [](ir::MapBuilder& m, const ir::Dims& i) { return cast(m.index(mod(i[1], 50)), DType::Int32); });
    const ir::Value updates = unary(b, ir::Op::Abs, b.input(kFloat, shape));
    return std::vector{b.add(ir::Scatter{ir::Op::Add, false}, {data, targets, updates}, kFloat, b.shape(data))};
  };
  const plan::Plan plan = plan_of({"", build});
  const auto program = load(plan);
  const auto lane = new_lane();
  const cuda::Gpu::Scope scope(gpu());
  const plan::Binding binding = plan::bind(plan, {100000});
  const std::vector<cuda::Launcher> launchers = cuda::tune(*program, binding, shared(), {}).value();
  ASSERT_TRUE(launchers.back().has_prologue);
  const cuda::Schedule schedule(*program, binding, launchers);
  const std::vector<Tensor> inputs = inputs_for(plan, binding.sizes);
  EXPECT_TRUE(are_close(GpuRig::run(plan, *lane, schedule, schedule.placement_in(*lane->arena()), inputs),
                        expected_outputs(plan, inputs), 1e-4));
}

TEST_F(GpuSchedules, ALibraryIsCalledBetweenTwoGraphs) {
  const plan::Plan plan = plan_of({"",
                                   [](ir::Builder& b) {
                                     ir::Value x = b.input(kFloat, {b.add_size("m"), 128});
                                     for (int step = 0; step < 41; ++step)
                                       x = matmul(b, x, weights(b, {128, 128}, 0.15));
                                     return std::vector{x};
                                   }},
                                  Precision::Fp32);
  const auto program = load(plan);
  const auto lane = new_lane();
  const cuda::Gpu::Scope scope(gpu());
  std::vector<cuda::Launcher> launchers = program->first_choices({64});
  for (const size_t step : {20, 22}) launchers[step] = *program->steps()[step]->library_candidates({64}).at(0).build();
  const cuda::Schedule schedule(*program, plan::bind(plan, {64}), launchers);
  cuda::Placement& placement = schedule.placement_in(*lane->arena());
  ASSERT_TRUE(schedule.build_graphs(placement, driver_memory()));
  EXPECT_EQ(graphs(), 2);
  const std::vector<Tensor> inputs = inputs_for(plan, {64});
  EXPECT_TRUE(are_close(GpuRig::run(plan, *lane, schedule, placement, inputs), expected_outputs(plan, inputs), 1e-4));
}

}  // namespace
}  // namespace lw::test
