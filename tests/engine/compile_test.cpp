// NVRTC needs no GPU, so every kernel is compiled here for every generation.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "base/os.h"
#include "base/parallel.h"
#include "codegen/attention_source.h"
#include "codegen/compiler.h"
#include "codegen/gemm_source.h"
#include "codegen/loop_source.h"
#include "codegen/recurrence_source.h"
#include "engine/cases.h"
#include "engine/cubin.h"

namespace lw::test {
namespace {

constexpr std::array kPrecisions{Precision::Default, Precision::Fp32, Precision::Fp16, Precision::Bf16};

struct Form {
  std::string name;
  std::string source;
  int threads = 0;
  int blocks = 1;
  size_t shared_bytes = 0;
};

// Of the case's first GEMM or attention.
std::vector<Form> forms_of(const plan::Plan& plan, const codegen::Target& target) {
  const auto step =
      std::ranges::find_if(plan.steps, [](const plan::Step& s) { return s.work.index() == 1 || s.work.index() == 2; });
  std::vector<Form> forms;
  if (const auto* gemm = std::get_if<plan::Gemm>(&step->work)) {
    for (const codegen::GemmConfig& config : gemm_configs(plan, *gemm, target)) {
      forms.push_back({config.name(), generate_gemm(plan, *gemm, config, target).text, config.threads(), config.blocks,
                       config.shared_bytes(config.stages)});
    }
  } else {
    const auto& attention = std::get<plan::Attention>(step->work);
    for (const codegen::AttentionConfig& config : attention_configs(plan, attention, target))
      forms.push_back(
          {config.name(), generate_attention(plan, attention, config).text, config.threads(), 1, config.shared_bytes});
  }
  return forms;
}

using Nvrtc = testing::TestWithParam<codegen::Target>;

// All pairs of forms, cases and precisions would take an hour, so they take turns. LANEWAY_ALL_FORMS=1 compiles them
// all.
TEST_P(Nvrtc, TilesFitTheirCardAndDoNotSpill) {
  constexpr int64_t kRegisters = 65536;
  const codegen::TileTable& card = tiles_for(GetParam());
  const bool takes_all = environment("LANEWAY_ALL_FORMS").has_value();
  std::vector<Form> forms;
  size_t turn = card.level;
  for (const char* name :
       {"LinearGelu", "NormedProjections", "HalfBlockWeights", "JoinedConvolutions", "VolumeConvolutions", "Float8Sums",
        "QuantisedAttention", "CausalGroupedAttention", "WindowedAttention", "AttentionOf512"}) {
    for (const Precision precision : kPrecisions) {
      const std::vector<Form> all = forms_of(plan_of(find_case(name), precision), GetParam());
      ASSERT_FALSE(all.empty()) << name;
      for (Form form : all) {
        EXPECT_LE(form.blocks * (form.shared_bytes + card.reserved_bytes), card.shared_bytes) << form.name;
        form.name += text(" of {} in precision {}", name, static_cast<int>(precision));
        if (takes_all || ++turn % 7 == 0) forms.push_back(form);
      }
    }
  }
  for (Form form : forms_of(paged_plan(DType::Float16, 128), GetParam())) {
    form.name += " with a past";
    if (takes_all || ++turn % 7 == 0) forms.push_back(form);
  }
  parallel_for(forms.size(), [&](size_t i) {
    const Resources used = resources_of(codegen::compile(forms[i].source, GetParam()));
    EXPECT_GT(used.registers, 16U) << forms[i].name;
    EXPECT_LE(divide_up(used.registers, 8) * 8 * forms[i].threads * forms[i].blocks, kRegisters) << forms[i].name;
    EXPECT_EQ(used.stack_bytes, 0U) << forms[i].name;
  });
}

TEST(NvrtcVersion, OneThatIsTooOldIsNamed) {
  EXPECT_NO_THROW(codegen::check_version(1200, codegen::target_of(86)));
  EXPECT_NO_THROW(codegen::check_version(1208, codegen::target_of(120)));
  EXPECT_THAT(
      [] { codegen::check_version(1206, codegen::target_of(120)); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("sm_120 need NVRTC 12.8 or later, and 12.6 was loaded")));
}

TEST(Cubin, ShowsASpill) {
  const std::string source = R"(extern "C" __global__ void __launch_bounds__(1024, 2) spill(volatile float* x) {
    float held[64];
    _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
  })";
  const Resources used = resources_of(codegen::compile(source, codegen::target_of(80)));
  EXPECT_EQ(used.registers, 32U);
  EXPECT_GE(used.stack_bytes, 32U * 4);
}

TEST_P(Nvrtc, CompilesEveryKernel) {
  std::set<std::string> sources{codegen::generate_tuning_tasks(DType::BFloat16), codegen::kCopySource,
                                codegen::kNextRoundSource};
  std::vector<Case> cases = loop_cases();
  cases.insert(cases.end(), awkward_cases().begin(), awkward_cases().end());
  // Loops differ little between cards, so the cards take turns.
  size_t turn = tiles_for(GetParam()).level;
  for (const Case& example : cases) {
    if (++turn % 3 != 0 && !environment("LANEWAY_ALL_FORMS")) continue;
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
  for (const char* name : {"GroupedDilatedConvolution", "RotaryAttention", "CappedAttentionWithRelativeBias"}) {
    const std::vector<Form> forms = forms_of(plan_of(find_case(name), Precision::Fp16), GetParam());
    sources.insert({forms.front().source, forms.back().source});
  }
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
  sources.insert(generate_attention(*packed, attention, attention_configs(*packed, attention, GetParam()).back()).text);
  sources.insert(forms_of(paged_plan(kFloat, 64), GetParam()).front().source);
  const auto speech = plan_of(find_case("Speech"), Precision::Default, true).packed;
  for (const plan::Step& step : speech->steps) {
    if (step.routine() != nullptr) sources.insert(codegen::generate_routine(*speech, *step.routine()).text);
  }
  const plan::Plan recurrences = plan_of(find_case("Recurrences"), Precision::Fp16);
  for (const plan::Step& step : recurrences.steps) {
    if (step.routine() == nullptr) continue;
    const plan::Sizes sizes{sources.size() % 2 == 0 ? 1 : 70, 9};
    const codegen::Machine machine{100, GetParam().shared_bytes, false, GetParam().has_tf32()};
    const kernels::RecurrenceTeams teams = codegen::teams_to_tune(recurrences, *step.routine(), sizes, machine).at(0);
    sources.insert(codegen::generate_routine(recurrences, *step.routine(), true, teams).text);
  }
  ASSERT_GT(sources.size(), 35U);

  const std::vector<std::string> list(sources.begin(), sources.end());
  parallel_for(list.size(),
               [&](size_t i) { EXPECT_TRUE(codegen::compile(list[i], GetParam()).starts_with("\177ELF")); });
}

INSTANTIATE_TEST_SUITE_P(, Nvrtc,
                         testing::Values(codegen::target_of(75), codegen::target_of(80), codegen::target_of(86),
                                         codegen::target_of(90), codegen::target_of(100), codegen::target_of(120)),
                         [](const auto& instance) { return text("sm_{}", instance.param.architecture); });

}  // namespace
}  // namespace lw::test
