#include "cuda/routine_step.h"

#include "codegen/routine_source.h"

namespace lw::cuda {
namespace {

class RoutineStep final : public Step {
 public:
  RoutineStep(const Environment& environment, const plan::Routine& routine) : Step(environment), routine_(routine) {
    add_form([this] { return codegen::generate_routine(this->environment().plan, routine_); });
  }

  std::vector<size_t> first_tier() const override { return {0}; }

  Launcher first_choice(const Sizes& sizes) const override {
    std::vector<std::pair<KernelLaunch, codegen::Pass::Parameters>> launches;
    for (const codegen::Pass& pass : codegen::passes_of(routine_, sizes))
      launches.emplace_back(bind_form(0, sizes, {pass.blocks, pass.threads}), pass.parameters);
    if (launches.empty()) return {};
    return {"Routine", [launches = std::move(launches)](Launch where) {
              for (const auto& [launch, sized] : launches) {
                codegen::Pass::Parameters parameters = sized;
                launch(where, &parameters);
                where.follows_kernel = true;
              }
            }};
  }

 private:
  const plan::Routine& routine_;
};

}  // namespace

std::unique_ptr<Step> make_routine_step(const Environment& environment, const plan::Routine& routine) {
  return std::make_unique<RoutineStep>(environment, routine);
}

}  // namespace lw::cuda
