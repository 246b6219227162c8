#include <algorithm>

#include "codegen/loop_source.h"
#include "cuda/step.h"
#include "plan/access_order.h"

namespace lw::cuda {
namespace {

using codegen::LoopConfig;

// A smaller step takes about as long as its launch, in any form.
constexpr int64_t kFewestElementsToTune = int64_t{1} << 19U;

class LoopStep final : public Step {
 public:
  LoopStep(const Environment& environment, const plan::Kernel& kernel)
      : Step(environment), kernel_(kernel), configs_(codegen::first_loop_configs(environment.plan, kernel)) {
    for (const LoopConfig& config : configs_)
      add_form([this, config] { return generate_loop(plan(), kernel_, config); });
  }

  std::vector<size_t> first_tier() const override {
    return configs_.size() == 1 ? std::vector<size_t>{0} : std::vector<size_t>{0, 1};
  }

  Launcher first_choice(const Sizes& sizes) const override {
    const size_t form = first_loop_choice(configs_, evaluate(kernel_.columns, sizes));
    const LoopConfig& config = configs_[form];
    return build("Loop", form_at(form), config,
                 passes_of(plan(), kernel_, config, sizes, usual_slices(kernel_, config, sizes)), sizes);
  }

  std::string tuning_key(const Sizes& sizes) const override {
    const int64_t rows = evaluate(kernel_.rows, sizes);
    const int64_t columns = evaluate(kernel_.columns, sizes);
    // The work of ragged rows depends on data, which the tuner lacks.
    return rows * columns < kFewestElementsToTune || kernel_.is_ragged ? "" : key_of(sizes, {rows, columns});
  }

  // With the sizes written in, loads can be vectors and divisions are multiplications.
  std::vector<Candidate> own_candidates(const Sizes& sizes) const override {
    const auto kernel = std::make_shared<const plan::Kernel>(specialised(plan(), kernel_, sizes));
    std::vector<Candidate> candidates;
    if (kernel->works_on_rows() != kernel_.works_on_rows() ||
        kernel->stores_once_a_row() != kernel_.stores_once_a_row())
      return candidates;
    for (const LoopConfig& config : codegen::loop_configs(plan(), *kernel)) {
      const auto form = std::make_shared<const Form>(
          environment(), [this, kernel, config] { return generate_loop(plan(), *kernel, config); });
      const int64_t usual = usual_slices(*kernel, config, sizes);
      for (const int64_t slices : {usual / 4, usual / 2, usual, usual * 2}) {
        const std::vector<codegen::LoopPass> passes = passes_of(plan(), *kernel, config, sizes, slices);
        const std::string name = text("{}/{}", config.name(), passes.at(0).slicing.count);
        if (std::ranges::count(candidates, name, &Candidate::name) > 0) continue;
        candidates.push_back({name, [=] { return std::optional(build(name, form, config, passes, sizes)); }, form});
      }
    }
    return candidates;
  }

 private:
  const plan::Plan& plan() const { return environment().plan; }

  int64_t usual_slices(const plan::Kernel& kernel, const LoopConfig& config, const Sizes& sizes) const {
    return slices_to_fill(environment().gpu.multiprocessors, kernel, config, sizes);
  }

  static Launcher build(std::string name, const SharedForm& form, const LoopConfig& config,
                        const std::vector<codegen::LoopPass>& passes, const Sizes& sizes) {
    if (passes.empty()) return {};
    const auto bind = [&](int64_t blocks) { return bind_form(form, sizes, {blocks, config.threads * config.rows}); };
    if (!config.has_slices)
      return {std::move(name), [launch = bind(passes[0].blocks)](const Launch& where) { launch(where, nullptr); }};
    std::vector<std::pair<KernelLaunch, kernels::Slicing>> launches;
    launches.reserve(passes.size());
    for (const auto& [slicing, blocks] : passes) launches.emplace_back(bind(blocks), slicing);
    return {std::move(name), in_turn(std::move(launches))};
  }

  const plan::Kernel& kernel_;
  const std::vector<LoopConfig> configs_;
};

}  // namespace

std::unique_ptr<Step> make_loop_step(const Environment& environment, const plan::Kernel& kernel) {
  return std::make_unique<LoopStep>(environment, kernel);
}

}  // namespace lw::cuda
