#include "cuda/routine_step.h"

#include "codegen/routine_source.h"

namespace lw::cuda {
namespace {

class RoutineStep final : public Step {
 public:
  RoutineStep(const Environment& environment, const plan::Routine& routine) : Step(environment), routine_(routine) {
    add_form([this] { return codegen::generate_routine(this->environment().plan, routine_); },
             codegen::takes_shared_memory(routine) ? environment.target.shared_bytes : 0);
  }

  std::vector<size_t> first_tier() const override { return {0}; }

  Launcher first_choice(const Sizes& sizes) const override {
    const codegen::Machine machine{environment().gpu.multiprocessors, environment().target.shared_bytes, false};
    std::vector<std::pair<KernelLaunch, kernels::RoutinePass>> launches;
    for (const codegen::Pass& pass : passes_of(environment().plan, routine_, sizes, machine)) {
      const Grid grid{pass.blocks, pass.threads, pass.shared_bytes, 1, pass.blocks_cooperate};
      launches.emplace_back(bind_form(form_at(0), sizes, grid), pass.parameters);
    }
    if (launches.empty()) return {};
    return {"Routine", in_turn(std::move(launches))};
  }

 private:
  const plan::Routine& routine_;
};

}  // namespace

std::unique_ptr<Step> make_routine_step(const Environment& environment, const plan::Routine& routine) {
  return std::make_unique<RoutineStep>(environment, routine);
}

}  // namespace lw::cuda
