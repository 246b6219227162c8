// NVRTC needs no GPU, so every kernel is compiled here for every generation.
#include <algorithm>
#include <set>

#include "base/parallel.h"
#include "codegen/compiler.h"
#include "codegen/gemm_source.h"
#include "codegen/loop_source.h"
#include "codegen/routine_source.h"
#include "engine/cases.h"

namespace lw::test {
namespace {

constexpr std::array kPrecisions{Precision::Default, Precision::Fp32, Precision::Fp16, Precision::Bf16};

// Forms take turns among the precisions: each form and each precision's instructions are compiled, in a quarter of
// the time that all pairs would take.
void add_forms(const std::string& name, size_t turn, const codegen::Target& target, std::set<std::string>& sources) {
  for (const Precision precision : kPrecisions) {
    const plan::Plan plan = plan_of(find_case(name), precision);
    const auto step = std::ranges::find_if(plan.steps, [](const plan::Step& s) { return s.work.index() != 0; });
    const auto add = [&](const auto& configs, auto generate) {
      for (size_t i = 0; i < configs.size(); ++i) {
        if (i % kPrecisions.size() == turn % kPrecisions.size() || configs[i].math == codegen::Math::Split)
          sources.insert(generate(configs[i]).text);
      }
      ++turn;
    };
    if (const auto* gemm = std::get_if<plan::Gemm>(&step->work)) {
      add(gemm_configs(plan, *gemm, target),
          [&](const auto& config) { return generate_gemm(plan, *gemm, config, target); });
    } else {
      const auto& attention = std::get<plan::Attention>(step->work);
      add(attention_configs(plan, attention, target),
          [&](const auto& config) { return generate_attention(plan, attention, config); });
    }
  }
}

using Nvrtc = testing::TestWithParam<codegen::Target>;

TEST_P(Nvrtc, CompilesEveryKernel) {
  std::set<std::string> sources{codegen::generate_tuning_tasks(DType::BFloat16), codegen::kCopySource,
                                codegen::kNextRoundSource};
  std::vector<Case> cases = loop_cases();
  cases.insert(cases.end(), awkward_cases().begin(), awkward_cases().end());
  for (const Case& example : cases) {
    const plan::Plan plan = plan_of(example);
    for (const plan::Step& step : plan.steps) {
      if (!std::holds_alternative<plan::Kernel>(step.work)) continue;
      const std::vector<codegen::LoopConfig> configs = codegen::loop_configs(plan, step.kernel());
      sources.insert(generate_loop(plan, step.kernel(), configs[sources.size() % configs.size()]).text);
    }
  }
  for (const Case& example : all_cases()) {
    const plan::Plan plan = plan_of(example);
    for (const plan::Step& step : plan.steps) {
      if (step.routine() != nullptr) sources.insert(codegen::generate_routine(plan, *step.routine()).text);
    }
  }
  add_forms("LinearGelu", 0, GetParam(), sources);
  add_forms("Convolutions", 1, GetParam(), sources);
  add_forms("GroupedDilatedConvolution", 2, GetParam(), sources);
  // Unsigned, unaligned and signed operands, each in its largest form.
  const plan::Plan integers = plan_of(find_case("IntegerSums"));
  for (const plan::Step& step : integers.steps) {
    const auto* gemm = std::get_if<plan::Gemm>(&step.work);
    if (gemm == nullptr) continue;
    sources.insert(generate_gemm(integers, *gemm, gemm_configs(integers, *gemm, GetParam()).back(), GetParam()).text);
  }
  const auto packed = plan_of(find_case("Encoder"), Precision::Default, true).packed;
  ASSERT_TRUE(packed);
  const auto& attention = std::get<plan::Attention>(
      std::ranges::find_if(packed->steps, [](const plan::Step& s) { return s.work.index() == 2; })->work);
  sources.insert(generate_attention(*packed, attention, attention_configs(*packed, attention, GetParam())[0]).text);
  const auto speech = plan_of(find_case("Speech"), Precision::Default, true).packed;
  for (const plan::Step& step : speech->steps) {
    if (step.routine() != nullptr) sources.insert(codegen::generate_routine(*speech, *step.routine()).text);
  }
  add_forms("AttentionMaskedByInfinity", 0, GetParam(), sources);
  ASSERT_GT(sources.size(), 35U);

  const std::vector<std::string> list(sources.begin(), sources.end());
  parallel_for(list.size(),
               [&](size_t i) { EXPECT_TRUE(codegen::compile(list[i], GetParam()).starts_with("\177ELF")); });
}

INSTANTIATE_TEST_SUITE_P(, Nvrtc,
                         testing::Values(codegen::Target{75, 75, 64 << 10}, codegen::Target{80, 80, 163 << 10},
                                         codegen::Target{86, 86, 99 << 10}, codegen::Target{90, 90, 227 << 10},
                                         codegen::Target{120, 120, 99 << 10}),
                         [](const auto& instance) { return text("sm_{}", instance.param.architecture); });

}  // namespace
}  // namespace lw::test
