// A shape's way from plain launches to a tuned graph.
#include <chrono>

#include "cuda/schedule_cache.h"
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
    schedules_.emplace(*program_, rig_->commons());
  }

  static cuda::Gpu& gpu() { return GpuRig::gpu(); }
  const cuda::Program& program() const { return *program_; }
  std::unique_ptr<cuda::RunLane> new_lane() const { return rig_->new_lane(); }
  bool captures_on_requests() const { return rig_->commons().graphs == cuda::Graphs::On; }
  size_t graphs() const { return rig_->commons().driver_memory->graphs(); }

  // Runs `rows` rows, and checks the result.
  Outcome run(cuda::RunLane& lane, int64_t rows, bool caller_is_blocked = true) {
    const cuda::Gpu::Scope scope(gpu());
    const std::vector<Tensor> inputs = inputs_for(plan_, {rows});
    const cuda::ScheduleCache::Use use = schedules_->use(plan::bind(plan_, {rows}), true);
    const cuda::Placement& placement = schedules_->place(use, lane.arena(), caller_is_blocked);
    EXPECT_TRUE(
        are_close(GpuRig::run(plan_, lane, *use.schedule, placement, inputs), expected_outputs(plan_, inputs), 3e-3));
    return {use.schedule, placement.graph != nullptr};
  }

  void count_use(int64_t rows) { schedules_->use(plan::bind(plan_, {rows}), true); }

  void catch_up() {
    const cuda::Gpu::Scope scope(gpu());
    schedules_->catch_up();
  }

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

TEST_F(GpuSchedules, ACaptureWaitsForABlockedCaller) {
  const auto lane = new_lane();
  for (int i = 0; i < 8; ++i) EXPECT_FALSE(run(*lane, 2, false).replayed_graph);
  catch_up();
  EXPECT_TRUE(run(*lane, 2, false).replayed_graph);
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

TEST_F(GpuSchedules, AGraphWithAMemsetIsCapturedForAnEmptyArenaAndFollowsItsPages) {
  const auto lane = new_lane();
  const cuda::Gpu::Scope scope(gpu());
  const plan::Plan& plan = program().plan();
  const plan::BufferId output = plan.outputs[0].buffer;
  const auto clear = [&](const cuda::Launch& launch) {
    cuda::fill_async(launch.frame.buffers[output], 0, plan.bytes_of(output, launch.frame.sizes), launch.stream);
  };
  const cuda::Schedule schedule(program(), plan::bind(plan, {2}), {{"Memset", clear}});
  cuda::Placement& placement = schedule.placement_in(*lane->arena());
  lane->arena()->while_mapped(schedule.arena_bytes(), [&] { EXPECT_TRUE(schedule.capture(placement, nullptr)); });
  ASSERT_NE(placement.graph, nullptr);
  EXPECT_EQ(lane->bytes(), 0);

  std::vector<std::unique_ptr<cuda::RunLane>> others;
  others.reserve(3);
  for (int i = 0; i < 3; ++i) {
    others.emplace_back(new_lane())->try_grow(1);  // takes the pages that have just been given back
    EXPECT_EQ(to_doubles(GpuRig::run(plan, *lane, schedule, placement, inputs_for(plan, {2}))[0]), std::vector(8, 0.0));
    lane->trim();
  }
}

TEST_F(GpuSchedules, OurOwnSynchroniseBreaksNoCapture) {
  const auto lane = new_lane();
  {
    const std::jthread waiter([](const std::stop_token& stop) {
      while (!stop.stop_requested()) EXPECT_NO_THROW(gpu().synchronise());
    });
    for (int64_t run_number = 0; run_number < 120; ++run_number) run(*lane, 1 + run_number / 6);
  }
  EXPECT_TRUE(run(*lane, 1).replayed_graph);
  EXPECT_TRUE(captures_on_requests());
}

TEST_F(GpuSchedules, ABrokenCaptureCostsOnlySpeed) {
  const auto lane = new_lane();
  const auto break_it = [](const cuda::Launch& launch) { cuda::synchronise(launch.stream); };
  const Outcome before = run(*lane, 2);
  const cuda::Gpu::Scope scope(gpu());
  const cuda::Schedule broken(program(), before.schedule->binding(), {{"Synchronise", break_it}});
  cuda::Placement& placement = broken.placement_in(*lane->arena());
  EXPECT_FALSE(broken.capture(placement, nullptr));
  EXPECT_EQ(placement.graph, nullptr);
  run(*lane, 2);
}

}  // namespace
}  // namespace lw::test
