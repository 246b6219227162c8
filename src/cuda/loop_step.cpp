#include "cuda/step.h"

namespace lw::cuda {
namespace {

class LoopStep final : public Step {
 public:
  LoopStep(const Environment& environment, const plan::Kernel& kernel) : Step(environment), kernel_(kernel) {
    add(codegen::LoopForm::Usual);
    if (kernel.has(ir::Op::Reduce) && !kernel.columns.constant()) add(codegen::LoopForm::LongRows);
  }

  std::vector<size_t> first_tier() const override {
    return loops_.size() == 1 ? std::vector<size_t>{0} : std::vector<size_t>{0, 1};
  }

  Launcher first_choice(const Sizes& sizes) const override {
    constexpr int64_t kLongRow = 2048;
    const int64_t columns = evaluate(kernel_.columns, sizes);
    const size_t form = columns >= kLongRow ? loops_.size() - 1 : 0;
    const codegen::LoopSource& loop = loops_[form];
    const int64_t units = evaluate(loop.units, sizes);
    if (units == 0 || (columns == 0 && !kernel_.stores_once_a_row())) return {};
    const KernelLaunch launch = bind_form(form, sizes, {divide_up(units, loop.units_per_block), loop.threads});
    return {"Loop", [launch](const Launch& where) { launch(where, nullptr); }};
  }

 private:
  void add(codegen::LoopForm form) {
    loops_.push_back(generate_loop(environment().plan, kernel_, form));
    add_form([this, index = loops_.size() - 1] { return std::move(loops_[index].source); });
  }

  const plan::Kernel& kernel_;
  std::vector<codegen::LoopSource> loops_;
};

}  // namespace

std::unique_ptr<Step> make_loop_step(const Environment& environment, const plan::Kernel& kernel) {
  return std::make_unique<LoopStep>(environment, kernel);
}

}  // namespace lw::cuda
