#include "cuda/program.h"

#include <algorithm>

#include "base/parallel.h"
#include "cuda/routine_step.h"

namespace lw::cuda {

Program::Program(Gpu& gpu, const codegen::Target& target, plan::Plan plan, std::shared_ptr<const Weights> weights,
                 std::string name, bool check_memory)
    : gpu_(gpu),
      target_(target),
      name_(std::move(name)),
      plan_(std::move(plan)),
      checks_memory_(check_memory),
      weights_(std::move(weights)) {
  plan_.forget_constants();
  make_steps();
  load_first_tier();
}

Program::Program(const Program& original, plan::Plan plan)
    : gpu_(original.gpu_),
      target_(original.target_),
      name_(original.name_),
      plan_(std::move(plan)),
      checks_memory_(original.checks_memory_),
      weights_(original.weights_) {
  make_steps();
  load_first_tier();
}

void Program::make_steps() {
  const Environment environment{gpu_, target_, plan_, *weights_};
  for (const plan::Step& step : plan_.steps) {
    if (const auto* gemm = std::get_if<plan::Gemm>(&step.work)) {
      steps_.push_back(make_gemm_step(environment, *gemm));
    } else if (const auto* attention = std::get_if<plan::Attention>(&step.work)) {
      steps_.push_back(make_attention_step(environment, *attention));
    } else if (const plan::Routine* routine = step.routine()) {
      steps_.push_back(make_routine_step(environment, *routine));
    } else {
      steps_.push_back(make_loop_step(environment, step.kernel()));
    }
  }
}

void Program::load_first_tier() const {
  std::vector<SharedForm> forms;
  for (const std::unique_ptr<Step>& step : steps_) {
    for (const size_t form : step->first_tier()) forms.push_back(step->form_at(form));
  }
  load_forms(forms, usable_cores(), [] { return false; });
  for (const SharedForm& form : forms) form->function();
}

std::vector<Launcher> Program::first_choices(const Sizes& sizes) const {
  std::vector<Launcher> launchers;
  launchers.reserve(steps_.size());
  for (const std::unique_ptr<Step>& step : steps_) {
    Launcher launcher = step->first_choice(sizes);
    if (launcher.has_prologue) launchers.back() = {};
    launchers.push_back(std::move(launcher));
  }
  return launchers;
}

}  // namespace lw::cuda
