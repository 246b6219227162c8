#include "cuda/routine_step.h"

#include "codegen/routine_source.h"
#include "cuda/libraries.h"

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
    const codegen::Target& target = environment().target;
    const bool is_for_data_centres = target.level == 80 || target.level == 90 || target.level == 100;
    const codegen::Machine machine{environment().gpu.multiprocessors, target.shared_bytes, false, is_for_data_centres};
    std::vector<std::pair<KernelLaunch, kernels::RoutinePass>> launches;
    for (const codegen::Pass& pass : passes_of(environment().plan, routine_, sizes, machine)) {
      const Grid grid{pass.blocks, pass.threads, pass.shared_bytes, 1, pass.blocks_cooperate};
      launches.emplace_back(bind_form(form_at(0), sizes, grid), pass.parameters);
    }
    if (launches.empty()) return {};
    return {.name = "Routine", .launch = in_turn(std::move(launches)), .has_prologue = routine_.prologue.has_value()};
  }

  std::string tuning_key(const Sizes& sizes) const override {
    if (!std::holds_alternative<ir::DoubleMatMul>(routine_.kind)) return {};
    const Shape shape = evaluate(routine_.shape, sizes);
    return element_count(shape) * evaluate(routine_.shapes[0][2], sizes) == 0 ? "" : key_of(sizes, shape);
  }

  std::vector<Candidate> library_candidates(const Sizes& sizes) const override {
    const auto matrices = [&](size_t operand) {
      const ir::Dims& shape = routine_.shapes[operand];
      return plan::View{
          routine_.operands[operand], 0, {shape[0], 1, shape[1], shape[2]}, {shape[1] * shape[2], 0, shape[2], 1}};
    };
    const ir::Dims& shape = routine_.shape;
    const plan::Gemm gemm{matrices(0), matrices(1), std::nullopt, {shape[0], 1, shape[1], shape[2]}};
    const LibraryGemm problem{{environment().plan, gemm, sizes}, false, routine_.output, DType::Float64};
    return unless_missing("cuBLASLt", [&] { return cublas_candidates(environment().gpu, problem); });
  }

 private:
  const plan::Routine& routine_;
};

}  // namespace

std::unique_ptr<Step> make_routine_step(const Environment& environment, const plan::Routine& routine) {
  return std::make_unique<RoutineStep>(environment, routine);
}

}  // namespace lw::cuda
