#include "cuda/routine_step.h"

#include "codegen/recurrence_source.h"
#include "cuda/libraries.h"

namespace lw::cuda {
namespace {

class RoutineStep final : public Step {
 public:
  RoutineStep(const Environment& environment, const plan::Routine& routine) : Step(environment), routine_(routine) {
    add_form([this] { return codegen::generate_routine(plan(), routine_); },
             codegen::takes_shared_memory(routine) ? environment.target.shared_bytes : 0);
  }

  std::vector<size_t> first_tier() const override { return {0}; }

  Launcher first_choice(const Sizes& sizes) const override {
    return build("Routine", form_at(0), passes_of(plan(), routine_, sizes, machine()), sizes);
  }

  std::string tuning_key(const Sizes& sizes) const override {
    const Shape shape = evaluate(routine_.shape, sizes);
    // The work of packed sequences depends on a table, which the tuner lacks.
    const auto* recurrence = std::get_if<ir::Recurrence>(&routine_.kind);
    const bool has_choices = recurrence != nullptr ? !recurrence->is_packed && routine_.shape[3].constant()
                                                   : std::holds_alternative<ir::DoubleMatMul>(routine_.kind);
    return has_choices && element_count(shape) > 0 && evaluate(product(routine_.shapes[0]), sizes) > 0
               ? key_of(sizes, shape)
               : "";
  }

  std::vector<Candidate> own_candidates(const Sizes& sizes) const override {
    std::vector<Candidate> candidates;
    if (!std::holds_alternative<ir::Recurrence>(routine_.kind)) return candidates;
    for (const kernels::RecurrenceTeams& teams : codegen::teams_to_tune(plan(), routine_, sizes, machine())) {
      const auto form = std::make_shared<const Form>(
          environment(), [this, teams] { return codegen::generate_routine(plan(), routine_, true, teams); },
          environment().target.shared_bytes);
      const std::string name = text("Teams-{}x{}-{}", teams.members, teams.tile, teams.held);
      const std::vector<codegen::Pass> passes = codegen::recurrence_passes(plan(), routine_, sizes, teams);
      candidates.push_back({name, [=, this] { return std::optional(build(name, form, passes, sizes)); }, form});
    }
    return candidates;
  }

  std::vector<Candidate> library_candidates(const Sizes& sizes) const override {
    if (!std::holds_alternative<ir::DoubleMatMul>(routine_.kind)) return {};
    const auto matrices = [&](size_t operand) {
      const ir::Dims& shape = routine_.shapes[operand];
      return plan::View{
          routine_.operands[operand], 0, {shape[0], 1, shape[1], shape[2]}, {shape[1] * shape[2], 0, shape[2], 1}};
    };
    const ir::Dims& shape = routine_.shape;
    const plan::Gemm gemm{matrices(0), matrices(1), std::nullopt, {shape[0], 1, shape[1], shape[2]}};
    const LibraryGemm problem{{plan(), gemm, sizes}, false, routine_.output, DType::Float64};
    return unless_missing("cuBLASLt", [&] { return cublas_candidates(environment().gpu, problem); });
  }

 private:
  const plan::Plan& plan() const { return environment().plan; }

  codegen::Machine machine() const {
    const codegen::Target& target = environment().target;
    const bool is_for_data_centres = target.level == 80 || target.level == 90 || target.level == 100;
    return {environment().gpu.multiprocessors, target.shared_bytes, false, is_for_data_centres};
  }

  Launcher build(std::string name, const SharedForm& form, const std::vector<codegen::Pass>& passes,
                 const Sizes& sizes) const {
    if (passes.empty()) return {};
    std::vector<std::pair<KernelLaunch, kernels::RoutinePass>> launches;
    for (const codegen::Pass& pass : passes) {
      const Grid grid{pass.blocks, pass.threads, pass.shared_bytes, 1, pass.blocks_cooperate};
      launches.emplace_back(bind_form(form, sizes, grid), pass.parameters);
    }
    return {
        .name = std::move(name), .launch = in_turn(std::move(launches)), .has_prologue = routine_.prologue.has_value()};
  }

  const plan::Routine& routine_;
};

}  // namespace

std::unique_ptr<Step> make_routine_step(const Environment& environment, const plan::Routine& routine) {
  return std::make_unique<RoutineStep>(environment, routine);
}

}  // namespace lw::cuda
