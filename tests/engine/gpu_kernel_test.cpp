// Every way that the tuner could run a step, against the reference device.

#include <set>

#include "base/log.h"
#include "base/parallel.h"
#include "engine/gpu_rig.h"
#include "support/devices.h"

namespace lw::test {
namespace {

// A few roundings of the operands' type. Both devices store the same types, so only arithmetic differs.
double tolerance_of(Precision precision) {
  if (precision == Precision::Fp32) return 2e-5;
  return precision == Precision::Bf16 ? 2e-2 : 3e-3;
}

std::vector<Tensor> run_with(const cuda::Program& program, cuda::RunLane& lane, const plan::Sizes& sizes,
                             std::vector<cuda::Launcher> launchers, const std::vector<Tensor>& inputs) {
  const cuda::Schedule schedule(program, plan::bind(program.plan(), sizes), std::move(launchers));
  ensure(lane.try_grow(schedule.arena_bytes()), "the GPU has room");  // a plain allocation moves when it grows
  return GpuRig::run(program.plan(), lane, schedule, schedule.placement_in(*lane.arena()), inputs);
}

class GpuKernels : public testing::TestWithParam<Precision> {
 protected:
  void SetUp() override { LANEWAY_NEEDS_GPU(); }

  // Gives the families of the candidates that ran, such as "Warp" or "cudnn".
  static std::set<std::string> check(std::vector<Case> cases) {
    for (Case& example : cases)
      example.sizes.insert(example.sizes.end(), example.gpu_sizes.begin(), example.gpu_sizes.end());
    const GpuRig rig;
    std::vector<std::unique_ptr<cuda::Program>> programs(cases.size());
    parallel_for(cases.size(), [&](size_t i) { programs[i] = rig.load(plan_of(cases[i], GetParam())); });
    std::vector<cuda::SharedForm> forms;
    for (size_t i = 0; i < cases.size(); ++i) {
      for (const plan::Sizes& sizes : cases[i].sizes) {
        for (const auto& step : programs[i]->steps()) {
          if (step->tuning_key(sizes).empty()) continue;
          for (const cuda::Candidate& candidate : candidates_of(*step, sizes, i)) forms.push_back(candidate.form);
        }
      }
    }
    cuda::load_forms(forms, usable_cores(), [] { return false; });

    const cuda::Gpu::Scope scope(GpuRig::gpu());
    const auto lane = rig.new_lane();
    std::set<std::string> families;
    for (size_t i = 0; i < cases.size(); ++i) {
      for (const plan::Sizes& sizes : cases[i].sizes) check(cases[i], i, *programs[i], *lane, sizes, families);
    }
    return families;
  }

 private:
  // Those that the tuner would pass over take turns among the cases, since each takes a second to compile.
  static std::vector<cuda::Candidate> candidates_of(const cuda::Step& step, const plan::Sizes& sizes, size_t turn) {
    std::vector<cuda::Candidate> candidates = step.own_candidates(sizes);
    std::erase_if(candidates, [&](const cuda::Candidate& candidate) {
      const size_t form = std::hash<std::string>()(candidate.name.substr(0, candidate.name.find('/')));
      return !candidate.is_promising && (form + turn + static_cast<size_t>(GetParam())) % 4 != 0;
    });
    return candidates;
  }

  static void check(const Case& example, size_t turn, const cuda::Program& program, cuda::RunLane& lane,
                    const plan::Sizes& sizes, std::set<std::string>& families) {
    const std::string where = example.name + " at " + format_shape(sizes);
    const std::vector<Tensor> inputs = inputs_for(program.plan(), sizes);
    const std::vector<Tensor> expected = expected_outputs(plan_of(example, GetParam()), inputs);
    const double tolerance = tolerance_of(GetParam());
    const std::vector<cuda::Launcher> first = program.first_choices(sizes);
    ASSERT_TRUE(are_close(run_with(program, lane, sizes, first, inputs), expected, tolerance))
        << where << ": " << join(first, " ", [](const cuda::Launcher& launcher) { return launcher.name; });

    for (size_t index = 0; index < first.size(); ++index) {
      const cuda::Step& step = *program.steps()[index];
      if (step.tuning_key(sizes).empty()) continue;
      for (const std::vector<cuda::Candidate>& candidates :
           {candidates_of(step, sizes, turn), step.library_candidates(sizes)}) {
        for (const cuda::Candidate& candidate : candidates) {
          log(LogLevel::Debug, text("{}, step {}: {}", where, index, candidate.name));  // in case that it hangs
          std::optional<cuda::Launcher> launcher = candidate.build();
          if (!launcher) continue;
          std::vector<cuda::Launcher> launchers = first;
          launchers[index] = *std::move(launcher);
          EXPECT_TRUE(are_close(run_with(program, lane, sizes, launchers, inputs), expected, tolerance))
              << where << ", step " << index << ": " << candidate.name;
          families.insert(candidate.name.substr(0, candidate.name.find('-')));
        }
      }
    }
  }
};

using GpuLoops = GpuKernels;
TEST_P(GpuLoops, AgreeWithReference) { check(loop_cases()); }

TEST_P(GpuLoops, AgreeWithReferenceOnAwkwardLayers) { EXPECT_TRUE(check(awkward_cases()).contains("Loop")); }

TEST_P(GpuKernels, AgreeWithReference) {
  std::vector<Case> cases = gemm_cases();
  // It stays in 16 bits.
  if (GetParam() == Precision::Fp32) std::erase_if(cases, [](const Case& c) { return c.name == "HalfBlockWeights"; });
  cases.insert(cases.end(), attention_cases().begin(), attention_cases().end());
  const std::set<std::string> families = check(cases);
  for (const char* family : {"Gemv", "Attention", "cublasLt", "cudnn"})
    EXPECT_TRUE(families.contains(family)) << family;
  EXPECT_TRUE(GetParam() == Precision::Fp32 || cuda::chosen_target(GpuRig::gpu()).level < 80 ||
              families.contains("Streaming"));
  const bool has_tf32 = GetParam() == Precision::Default && cuda::chosen_target(GpuRig::gpu()).has_tf32();
  for (const char* family : {"Split", "SplitAttention"}) EXPECT_TRUE(!has_tf32 || families.contains(family)) << family;
}

TEST_P(GpuKernels, AgreeWithReferenceUnderMasks) {
  const bool has_warpgroups = GetParam() != Precision::Fp32 && cuda::chosen_target(GpuRig::gpu()).has_warpgroups();
  EXPECT_TRUE(check(mask_cases()).contains(has_warpgroups ? "WarpgroupAttention" : "Attention"));
}

TEST(GpuRoutines, GiveTheBitsOfReference) {
  LANEWAY_NEEDS_GPU();
  const GpuRig rig;
  for (Case example : routine_cases()) {
    if (example.name == "Sorts") example.sizes.push_back({1, 672000, 300});
    const auto program = rig.load(plan_of(example));
    const cuda::Gpu::Scope scope(GpuRig::gpu());
    const auto lane = rig.new_lane();
    for (const plan::Sizes& sizes : example.sizes) {
      const std::vector<Tensor> inputs = inputs_for(program->plan(), sizes);
      EXPECT_TRUE(are_close(run_with(*program, *lane, sizes, program->first_choices(sizes), inputs),
                            expected_outputs(plan_of(example), inputs), 0))
          << example.name << " at " << format_shape(sizes);
    }
  }
}

std::string name_of(const testing::TestParamInfo<Precision>& instance) {
  return std::array{"default", "fp32", "fp16", "bf16"}.at(static_cast<size_t>(instance.param));
}

INSTANTIATE_TEST_SUITE_P(, GpuLoops, testing::Values(Precision::Fp32), name_of);
INSTANTIATE_TEST_SUITE_P(, GpuKernels,
                         testing::Values(Precision::Default, Precision::Fp32, Precision::Fp16, Precision::Bf16),
                         name_of);

}  // namespace
}  // namespace lw::test
