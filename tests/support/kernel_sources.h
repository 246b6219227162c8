#pragma once

#include "codegen/attention_source.h"
#include "codegen/gemm_source.h"
#include "codegen/loop_source.h"
#include "codegen/routine_source.h"

namespace lw::test {

// The source of one kernel for each step, as for an H100.
inline std::vector<std::string> generate_kernels(const plan::Plan& plan) {
  const codegen::Target target{90, 90, size_t{227} << 10U};
  std::vector<std::string> sources = plan.packed ? generate_kernels(*plan.packed) : std::vector<std::string>();
  for (const plan::Step& step : plan.steps) {
    if (const auto* gemm = std::get_if<plan::Gemm>(&step.work)) {
      sources.push_back(generate_gemm(plan, *gemm, gemm_configs(plan, *gemm, target).back(), target).text);
    } else if (const auto* attention = std::get_if<plan::Attention>(&step.work)) {
      sources.push_back(generate_attention(plan, *attention, attention_configs(plan, *attention, target).back()).text);
    } else if (step.routine() != nullptr) {
      sources.push_back(codegen::generate_routine(plan, *step.routine()).text);
    } else {
      sources.push_back(
          generate_loop(plan, step.kernel(), codegen::first_loop_configs(plan, step.kernel()).back()).text);
    }
  }
  return sources;
}

}  // namespace lw::test
