#include <algorithm>
#include <map>

#include "cuda/gemm_launch.h"
#include "cuda/libraries.h"
#include "device/weight_store.h"
#include "plan/further_results.h"
#include "plan/library_epilogue.h"

namespace lw::cuda {
namespace {

using codegen::GemmConfig;
using codegen::GemmKind;
using codegen::Math;

constexpr int64_t kMostGemvRows = 4;
constexpr int64_t kMostSplits = 8;
constexpr int64_t kMostStreamedRows = 128;

// Whether generated kernels read the buffer, and so look for an overflow in it, rather than a routine or the caller.
bool is_inspected(const plan::Plan& plan, plan::BufferId buffer) {
  const auto is_reading_routine = [&](const plan::Step& step) {
    return step.routine() != nullptr && std::ranges::count(step.routine()->operands, buffer) > 0;
  };
  return plan.buffers[buffer].kind != plan::BufferKind::Output && std::ranges::none_of(plan.steps, is_reading_routine);
}

class GemmStep final : public Step {
 public:
  GemmStep(const Environment& environment, const plan::Gemm& gemm)
      : Step(environment), gemm_(gemm), configs_(gemm_configs(environment.plan, gemm, environment.target)) {
    for (const GemmConfig& config : configs_) {
      add_form([this, &config] { return generate_gemm(plan(), gemm_, config, this->environment().target); },
               config.shared_bytes(config.stages));
    }
  }

  std::vector<size_t> first_tier() const override {
    if (constant_shape(gemm_.shape) && constant_shape(gemm_.left.shape))
      return {first_form(Sizes(plan().size_names.size(), 1))};
    std::vector<size_t> forms{medium_form(), large_form()};
    const Sizes least(plan().size_names.size(), 1);
    for (const bool has_prologue : {false, true}) {
      if (const std::optional<size_t> form = form_for_few(evaluate(gemm_.shape[2], least), has_prologue))
        forms.push_back(*form);
    }
    if (must_spare_digits(least)) forms.push_back(split_form());
    return forms;
  }

  Launcher first_choice(const Sizes& sizes) const override {
    constexpr int64_t kLeastStepsInASplit = 4;
    const BoundGemm p = bind(sizes);
    if (p.matrices * p.m * p.n == 0) return {};
    const size_t form = first_form(sizes);
    const GemmConfig& config = configs_[form];
    if (config.kind == GemmKind::Persistent) return build(form, cycles(p, form, 2) < cycles(p, form, 1) ? 2 : 1, sizes);
    if (config.kind == GemmKind::Streaming) return build(form, config.blocks, sizes);
    // Without clusters a split needs a workspace, which the first tier does without.
    if (config.kind == GemmKind::Gemv || !environment().target.has_clusters()) return build(form, 1, sizes);
    const int64_t spare = environment().gpu.multiprocessors / count_tiles(p, config);
    return build(form,
                 std::clamp<int64_t>(std::min(spare, count_steps(p, config) / kLeastStepsInASplit), 1, kMostSplits),
                 sizes);
  }

  std::string tuning_key(const Sizes& sizes) const override {
    const BoundGemm p = bind(sizes);
    if (p.matrices * p.m * p.n * p.k == 0) return {};
    std::vector<int64_t> numbers = p.shape;
    p.left.append_to(numbers);
    p.right.append_to(numbers);
    for (const BoundAxis& axis : p.axes)
      numbers.insert(numbers.end(),
                     {axis.size, axis.taps, axis.stride, axis.dilation, axis.pad_before, axis.pad_after});
    numbers.insert(numbers.end(), {gemm_.allows_tf32 ? 1 : 0, plan().may_overflow ? 1 : 0});
    if (const std::optional<size_t> form = form_for_few(p.m, true))
      return key_of(sizes, numbers) + form_at(*form)->source().text;
    return key_of(sizes, numbers);
  }

  std::vector<Candidate> own_candidates(const Sizes& sizes) const override {
    const BoundGemm p = bind(sizes);
    std::vector<size_t> shortlist = best_persistent_forms(p, 1);
    std::ranges::copy(best_persistent_forms(p, 2), std::back_inserter(shortlist));
    const bool has_prologue = form_for_few(p.m, true).has_value();
    std::vector<Candidate> candidates;
    for (size_t form = 0; form < configs_.size(); ++form) {
      const GemmConfig& config = configs_[form];
      if (has_prologue != (config.prologue_bytes > 0)) continue;
      if (must_spare_digits(sizes) ? rounds_float32(config.math) : config.math == Math::Split) continue;
      const auto add = [&](int64_t blocks, bool is_promising) {
        candidates.push_back({GemmChoice{config, blocks}.name(), [=, this] { return build(form, blocks, sizes); },
                              form_at(form), is_promising});
      };
      if (config.kind == GemmKind::Streaming) {
        const int64_t rounds = divide_up(count_tiles(p, config), environment().gpu.multiprocessors);
        for (int64_t blocks = 1; p.m <= kMostStreamedRows && blocks <= config.blocks && blocks < 2 * rounds;
             blocks *= 2)
          add(blocks, config.rows < 2 * std::max<int64_t>(p.m, 8) && (config.rows >= p.m || config.rows == 32));
      } else if (config.kind != GemmKind::Persistent) {
        for (const int64_t splits : {1, 2, 3, 4, 6, 8}) {
          if (splits == 1 || can_split(p, config, splits)) add(splits, is_of_fitting_size(p, config));
        }
      } else if (suits_tma(p, config)) {
        for (const int64_t cluster : {1, 2}) add(cluster, std::ranges::count(shortlist, form) > 0);
      }
    }
    return candidates;
  }

  std::vector<Candidate> library_candidates(const Sizes& sizes) const override {
    const BoundGemm p = bind(sizes);
    if (p.quantization || form_for_few(p.m, true)) return {};
    if (p.conv && p.conv->joined_groups > 1) return {};  // a library would let NaN pass between them
    // Libraries store the sums before any epilogue that they lack.
    const plan::BufferId sums = gemm_.epilogue.scratch.value_or(gemm_.epilogue.output);
    const plan::Buffer& output = plan().buffers[sums];
    const bool is_widened = plan().buffers[p.left.buffer].narrowed && output.dtype == DType::Float32;
    if ((output.dtype != p.left.dtype && !is_widened) || !is_float(p.left.dtype)) return {};
    if (plan().may_overflow && !is_inspected(plan(), gemm_.epilogue.output)) return {};
    if (must_spare_digits(sizes) && has_tf32_weights(plan(), gemm_, environment().target)) return {};
    if (!is_aligned(plan(), gemm_.left) || !is_aligned(plan(), gemm_.right)) return {};
    const std::optional<plan::LibraryEpilogue> epilogue = as_library_epilogue(plan(), gemm_);
    const bool allows_tf32 = gemm_.rounds_to_tf32(sizes) && environment().target.has_tf32();
    LibraryGemm problem{p, allows_tf32, sums, output.dtype};
    if (epilogue) {
      problem.bias = epilogue->bias ? environment().weights.in_type(*epilogue->bias, output.dtype) : nullptr;
      if (epilogue->bias && problem.bias == nullptr) return {};
      problem.residual = epilogue->residual;
      problem.relu = epilogue->relu;
    }

    std::vector<Candidate> candidates = unless_missing(p.conv ? "cuDNN" : "cuBLASLt", [&] {
      return p.conv ? cudnn_candidates(environment().gpu, problem) : cublas_candidates(environment().gpu, problem);
    });
    if (!epilogue) {
      for (Candidate& candidate : candidates) candidate.build = followed_by_epilogue(std::move(candidate.build), sizes);
    }
    return candidates;
  }

 private:
  const plan::Plan& plan() const { return environment().plan; }
  BoundGemm bind(const Sizes& sizes) const { return {plan(), gemm_, sizes}; }
  bool can_split(const BoundGemm& p, const GemmConfig& config, int64_t splits) const {
    const int64_t blocks = count_tiles(p, config) * splits;
    return config.kind == GemmKind::Tiled && 2 * splits <= count_steps(p, config) &&
           blocks <= 2 * int64_t{environment().gpu.multiprocessors} &&
           blocks * config.rows * config.columns * sizeof(float) <= kMostWorkspaceBytes;
  }

  bool is_of_fitting_size(const BoundGemm& p, const GemmConfig& config) const {
    if (config.kind == GemmKind::Gemv) return p.m <= 4 * int64_t{config.rows};
    if (config.math == Math::Split) return true;
    if (config.rows < 64) return count_tiles(p, config) <= 4 * int64_t{environment().gpu.multiprocessors};
    return config.rows < 2 * p.m && config.columns < 4 * p.n;
  }

  double cycles(const BoundGemm& p, size_t form, int64_t cluster) const {
    return estimate_cycles(p, {configs_[form], cluster}, environment().gpu.multiprocessors);
  }

  // Each takes a second to compile. A small GEMM is better off with blocks that split K and start early.
  std::vector<size_t> best_persistent_forms(const BoundGemm& p, int blocks) const {
    constexpr size_t kMostForms = 6;
    constexpr double kWidestMargin = 1.4;
    constexpr int64_t kLeastResults = int64_t{1} << 17U;
    std::multimap<double, size_t> by_time;
    for (size_t form = 0; form < configs_.size() && p.matrices * p.m * p.n >= kLeastResults; ++form) {
      if (configs_[form].kind == GemmKind::Persistent && configs_[form].blocks <= blocks &&
          suits_tma(p, configs_[form]))
        by_time.emplace(std::min(cycles(p, form, 1), cycles(p, form, 2)), form);
    }
    std::vector<size_t> forms;
    for (const auto& [time, form] : by_time) {
      if (configs_[form].blocks == blocks && forms.size() < kMostForms / blocks &&
          time <= kWidestMargin * by_time.begin()->first)
        forms.push_back(form);
    }
    return forms;
  }

  // The last form whose tile is no larger than this.
  size_t form_within(int rows, int64_t columns, GemmKind last_kind = GemmKind::Tiled) const {
    size_t form = configs_.size() - 1;
    while (form > 0 && (configs_[form].kind > last_kind || configs_[form].kind == GemmKind::Streaming ||
                        configs_[form].taps > 1 || configs_[form].rows > rows || configs_[form].columns > columns))
      --form;
    return form;
  }

  // The first tier's, for so few rows that it only waits for weights.
  std::optional<size_t> form_for_few(int64_t rows, bool has_prologue) const {
    const auto streaming = std::ranges::find_if(configs_, [&](const GemmConfig& config) {
      return config.kind == GemmKind::Streaming && (config.prologue_bytes > 0) == has_prologue &&
             (has_prologue || config.math == Math::Warp);
    });
    if (evaluate(gemm_.shape[2], Sizes(plan().size_names.size(), 1)) > kMostGemvRows) return std::nullopt;
    if (streaming != configs_.end() && rows <= (has_prologue ? plan::kMostRowsOfAPrologue : streaming->rows))
      return streaming - configs_.begin();
    if (has_prologue || rows > kMostGemvRows || configs_[0].kind != GemmKind::Gemv) return std::nullopt;
    return form_within(kMostGemvRows, 64);
  }

  size_t split_form() const {
    const auto is_split = [](const GemmConfig& c) { return c.kind == GemmKind::Tiled && c.math == Math::Split; };
    const size_t wide = std::ranges::find_if(configs_, is_split) - configs_.begin();
    return gemm_.shape[3].constant().value_or(INT64_MAX) <= configs_[wide + 1].columns ? wide + 1 : wide;
  }
  size_t medium_form() const { return form_within(64, 64); }
  size_t large_form() const {
    const int64_t columns = gemm_.shape[3].constant().value_or(128) / (gemm_.conv ? gemm_.conv->groups : 1);
    const bool is_narrow = configs_.back().kind == GemmKind::Persistent && columns <= 32;
    return form_within(128, is_narrow ? 32 : std::clamp<int64_t>(columns, 64, 128), GemmKind::Persistent);
  }

  // Whether some forms round to TF32, and may not at these sizes.
  bool must_spare_digits(const Sizes& sizes) const {
    return std::ranges::count(configs_, Math::Split, &GemmConfig::math) > 0 && !gemm_.rounds_to_tf32(sizes);
  }

  size_t first_form(const Sizes& sizes) const {
    const BoundGemm p = bind(sizes);
    for (const bool has_prologue : {true, false}) {
      if (const std::optional<size_t> form = form_for_few(p.m, has_prologue)) return *form;
    }
    if (must_spare_digits(sizes)) return split_form();
    const GemmConfig& large = configs_[large_form()];
    const bool is_persistent = large.kind == GemmKind::Persistent;
    const bool fills_gpu =
        p.m > 64 && count_tiles(p, large) * (is_persistent ? 2 : 1) >= environment().gpu.multiprocessors;
    return fills_gpu && (!is_persistent || suits_tma(p, large)) ? large_form() : medium_form();
  }

  Launcher build(size_t form, int64_t blocks, const Sizes& sizes) const {
    return launch_gemm(environment(), bind(sizes), {configs_[form], blocks}, form_at(form), sizes);
  }

  std::function<std::optional<Launcher>()> followed_by_epilogue(std::function<std::optional<Launcher>()> build_gemm,
                                                                const Sizes& sizes) const {
    if (const std::lock_guard lock(separating_); !separate_step_) {
      separate_epilogue_ = plan::separate_epilogue(gemm_.epilogue);
      separate_step_ = make_loop_step(environment(), separate_epilogue_);
    }
    return [this, build_gemm = std::move(build_gemm), sizes] {
      std::optional<Launcher> launcher = build_gemm();
      if (!launcher) return launcher;
      launcher->launch = [multiply = std::move(launcher->launch),
                          finish = separate_step_->first_choice(sizes).launch](Launch where) {
        multiply(where);
        where.follows_kernel = true;
        finish(where);
      };
      return launcher;
    };
  }

  const plan::Gemm& gemm_;
  std::vector<GemmConfig> configs_;
  mutable std::mutex separating_;  // guards these two until they are set
  mutable plan::Kernel separate_epilogue_;
  mutable std::unique_ptr<Step> separate_step_;
};

}  // namespace

std::unique_ptr<Step> make_gemm_step(const Environment& environment, const plan::Gemm& gemm) {
  return std::make_unique<GemmStep>(environment, gemm);
}

}  // namespace lw::cuda
