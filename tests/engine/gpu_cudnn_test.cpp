// All threads share one cuDNN handle, in captures and outside them.
#include <algorithm>
#include <array>
#include <chrono>

#include "api/gpu.h"
#include "engine/gpu_rig.h"
#include "support/threads.h"

namespace lw::test {
namespace {

std::vector<cuda::Launcher> with_cudnn_where_it_runs(const cuda::Program& program, const plan::Sizes& sizes) {
  std::vector<cuda::Launcher> launchers = program.first_choices(sizes);
  for (size_t index = 0; index < launchers.size(); ++index) {
    for (const cuda::Candidate& candidate : program.steps()[index]->library_candidates(sizes)) {
      std::optional<cuda::Launcher> launcher = candidate.name.starts_with("cudnn") ? candidate.build() : std::nullopt;
      if (!launcher) continue;
      launchers[index] = *std::move(launcher);
      break;
    }
  }
  return launchers;
}

TEST(GpuCudnn, ServesRunsAndCallersCapturesAtOnce) {
  LANEWAY_NEEDS_GPU();
  constexpr uint32_t kThreads = 6;
  const GpuRig rig;
  const Case& example = find_case("Convolutions");
  const plan::Sizes& sizes = example.sizes[0];
  const auto program = rig.load(plan_of(example, Precision::Fp32));
  const plan::Plan& plan = program->plan();
  const std::vector<Tensor> inputs = inputs_for(plan, sizes);
  const std::vector<Tensor> expected = expected_outputs(plan_of(example, Precision::Fp32), inputs);
  const cuda::Gpu::Scope scope(GpuRig::gpu());
  const cuda::Schedule schedule(*program, plan::bind(plan, sizes), with_cudnn_where_it_runs(*program, sizes));
  ASSERT_TRUE(
      std::ranges::any_of(schedule.launchers(), [](const auto& step) { return step.name.starts_with("cudnn"); }));

  // Freeing these could synchronise the device under a capture.
  std::array<std::unique_ptr<cuda::RunLane>, kThreads> lanes;
  std::array<std::unique_ptr<cuda::Placement>, kThreads> placements;
  for (uint32_t thread = 0; thread < kThreads; ++thread) {
    lanes[thread] = rig.new_lane();
    ASSERT_TRUE(lanes[thread]->try_grow(schedule.arena_bytes()));
    placements[thread] = schedule.place(lanes[thread]->arena()->base());
  }
  const auto is_right = [&](uint32_t thread) {
    return are_close(GpuRig::run(plan, *lanes[thread], schedule, *placements[thread], inputs), expected, 1e-4);
  };
  ASSERT_TRUE(is_right(0));  // loads cuDNN's kernels

  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  laneway::test::on_threads(kThreads, [&](uint32_t thread) {
    const cuda::Gpu::Scope own_scope(GpuRig::gpu());
    const laneway::test::Stream stream;
    cuda::Placement& placement = *placements[thread];
    do {
      ASSERT_TRUE(is_right(thread));
      if (thread % 2 == 0) continue;
      // The arena still holds the inputs.
      const laneway::test::Graph graph(stream.get(),
                                       [&] { schedule.add_to_capture(placement, placement.buffers, stream.get()); });
      std::vector<Tensor> outputs;
      for (const plan::Port& port : plan.outputs) {
        outputs.push_back(Tensor::allocate(port.dtype, evaluate(port.shape, sizes)));
        cuda::fill_async(placement.buffers[port.buffer], 0xFF, outputs.back().bytes(), stream.get());
      }
      graph.launch(stream.get());
      for (size_t i = 0; i < outputs.size(); ++i)
        cuda::copy_async(outputs[i].data, placement.buffers[plan.outputs[i].buffer], outputs[i].bytes(), stream.get());
      cuda::synchronise(stream.get());
      ASSERT_TRUE(are_close(outputs, expected, 1e-4));
    } while (std::chrono::steady_clock::now() < end);
  });
}

}  // namespace
}  // namespace lw::test
