#include <algorithm>

#include "codegen/gemm_source.h"
#include "cuda/operands.h"
#include "cuda/step.h"

namespace lw::cuda {
namespace {

class AttentionStep final : public Step {
 public:
  AttentionStep(const Environment& environment, const plan::Attention& attention)
      : Step(environment),
        attention_(attention),
        configs_(attention_configs(environment.plan, attention, environment.target)) {
    for (const codegen::AttentionConfig& config : configs_) {
      add_form([this, &config] { return generate_attention(this->environment().plan, attention_, config); },
               config.shared_bytes);
    }
  }

  std::vector<size_t> first_tier() const override {
    if (!must_spare_digits(Sizes(environment().plan.size_names.size(), 1)))
      return {first_usual_form(), configs_.size() - 1};
    if (attention_.queries.shape[2].constant()) return {0};
    return {0, first_usual_form(), configs_.size() - 1};
  }

  Launcher first_choice(const Sizes& sizes) const override {
    if (must_spare_digits(sizes)) return build(0, sizes);
    const Shape shape = evaluate(attention_.queries.shape, sizes);
    const bool fills_gpu =
        shape[0] * shape[1] * shape[2] >= int64_t{configs_.back().queries()} * environment().gpu.multiprocessors;
    return build(fills_gpu ? configs_.size() - 1 : first_usual_form(), sizes);
  }

  std::string tuning_key(const Sizes& sizes) const override {
    // The best kernel for packed sequences depends on their lengths, which no tuning would know.
    if (attention_.bounds || evaluate(attention_.score.rows, sizes) == 0) return {};
    std::vector<int64_t> numbers;
    for (const BoundView& view : bind_views(sizes)) view.append_to(numbers);
    return key_of(sizes, numbers);
  }

  std::vector<Candidate> own_candidates(const Sizes& sizes) const override {
    std::vector<Candidate> candidates;
    candidates.reserve(configs_.size());
    for (size_t form = 0; form < configs_.size(); ++form) {
      if (must_spare_digits(sizes) != (form < first_usual_form())) continue;
      candidates.push_back({configs_[form].name(), [this, form, sizes] { return build(form, sizes); }, form_at(form)});
    }
    return candidates;
  }

 private:
  size_t first_usual_form() const {
    return std::ranges::count(configs_, codegen::Math::Split, &codegen::AttentionConfig::math);
  }

  // Whether the usual forms round to TF32, and may not at these sizes.
  bool must_spare_digits(const Sizes& sizes) const {
    return first_usual_form() > 0 && !attention_.rounds_to_tf32(sizes);
  }

  std::array<BoundView, 4> bind_views(const Sizes& sizes) const {
    const auto bind = [&](const plan::View& view) { return BoundView(environment().plan, view, sizes); };
    return {bind(attention_.queries), bind(attention_.keys), bind(attention_.values), bind(attention_.output)};
  }

  Launcher build(size_t form, const Sizes& sizes) const {
    const codegen::AttentionConfig& config = configs_[form];
    const std::array<BoundView, 4> views = bind_views(sizes);
    const Shape& shape = views[0].shape;
    const std::optional<plan::BufferId> bounds = attention_.bounds;
    const int64_t sequences = bounds ? evaluate(environment().plan.buffers[*bounds].count, sizes) - 1 : 0;
    const int64_t tiles = divide_up(shape[2], config.queries()) + sequences;
    if (shape[0] * shape[1] * tiles == 0) return {};
    const kernels::AttentionParameters sized{.query_count = static_cast<unsigned>(shape[2]),
                                             .key_count = static_cast<unsigned>(views[1].shape[2]),
                                             .heads = make_divisor(shape[1]),
                                             .query_tiles = make_divisor(tiles),
                                             .sequences = static_cast<unsigned>(sequences)};
    const KernelLaunch launch =
        bind_form(form_at(form), sizes, {shape[0] * shape[1] * tiles, config.threads(), config.shared_bytes});
    return {config.name(), [=](const Launch& where) {
              kernels::AttentionParameters parameters = sized;
              parameters.queries = views[0].operand(where.frame);
              parameters.keys = views[1].operand(where.frame);
              parameters.values = views[2].operand(where.frame);
              parameters.output = views[3].operand(where.frame);
              if (bounds) parameters.bounds = static_cast<const unsigned*>(where.frame.buffers[*bounds]);
              launch(where, &parameters);
            }};
  }

  const plan::Attention& attention_;
  std::vector<codegen::AttentionConfig> configs_;
};

}  // namespace

std::unique_ptr<Step> make_attention_step(const Environment& environment, const plan::Attention& attention) {
  return std::make_unique<AttentionStep>(environment, attention);
}

}  // namespace lw::cuda
