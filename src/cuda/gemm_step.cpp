#include <algorithm>

#include "base/log.h"
#include "codegen/gemm_source.h"
#include "cuda/libraries.h"
#include "cuda/step.h"
#include "device/weight_store.h"
#include "plan/library_epilogue.h"

namespace lw::cuda {
namespace {

using codegen::GemmConfig;
using codegen::Math;

constexpr int64_t kMostGemvRows = 4;

int64_t tiles_of(const BoundGemm& p, const GemmConfig& config) {
  return p.matrices * divide_up(p.m, config.rows) * divide_up(p.n, config.columns);
}

int64_t steps_of(const BoundGemm& p) { return divide_up(p.k * static_cast<int64_t>(size_of(p.left.dtype)), 128); }

// Whether generated kernels read the buffer, and so look for an overflow in it, rather than a routine or the caller.
bool is_inspected(const plan::Plan& plan, plan::BufferId buffer) {
  const auto is_reading_routine = [&](const plan::Step& step) {
    return step.routine() != nullptr && std::ranges::count(step.routine()->operands, buffer) > 0;
  };
  return plan.buffers[buffer].kind != plan::BufferKind::Output && std::ranges::none_of(plan.steps, is_reading_routine);
}

kernels::GemmParameters parameters_of(const BoundGemm& p, const GemmConfig& config, int64_t splits) {
  kernels::GemmParameters parameters{.m = static_cast<unsigned>(p.m),
                                     .n = static_cast<unsigned>(p.n),
                                     .k = static_cast<unsigned>(p.k),
                                     .heads = make_divisor(p.conv ? 1 : p.shape[1]),
                                     .tiles_m = make_divisor(divide_up(p.m, config.rows)),
                                     .tiles_n = make_divisor(divide_up(p.n, config.columns)),
                                     .splits = make_divisor(splits)};
  if (!p.conv) return parameters;
  parameters.height = static_cast<unsigned>(p.left.shape[1]);
  parameters.width = static_cast<unsigned>(p.left.shape[2]);
  parameters.channels = make_divisor(p.right.shape[3]);
  parameters.window_width = make_divisor(p.right.shape[2]);
  parameters.out_height = make_divisor(p.shape[1]);
  parameters.out_width = make_divisor(p.shape[2]);
  parameters.stride_y = static_cast<int>(p.conv->strides[0]);
  parameters.stride_x = static_cast<int>(p.conv->strides[1]);
  parameters.dilation_y = static_cast<int>(p.conv->dilations[0]);
  parameters.dilation_x = static_cast<int>(p.conv->dilations[1]);
  parameters.pad_y = static_cast<int>(p.pads_before[0]);
  parameters.pad_x = static_cast<int>(p.pads_before[1]);
  parameters.padding = static_cast<uint8_t>(p.conv->padding) * 0x01010101U;
  return parameters;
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
    if (has_gemv_first_form()) forms.push_back(gemv_form());
    if (must_spare_digits(Sizes(plan().size_names.size(), 1))) forms.push_back(split_form());
    return forms;
  }

  Launcher first_choice(const Sizes& sizes) const override {
    constexpr int64_t kLeastStepsInASplit = 4;
    const BoundGemm p = bind(sizes);
    if (p.matrices * p.m * p.n == 0) return {};
    const size_t form = first_form(sizes);
    const int64_t spare = environment().gpu.multiprocessors / tiles_of(p, configs_[form]);
    const int64_t splits =
        std::clamp<int64_t>(std::min(spare, steps_of(p) / kLeastStepsInASplit), 1, most_splits(form));
    return build(form, splits, sizes);
  }

  std::string tuning_key(const Sizes& sizes) const override {
    const BoundGemm p = bind(sizes);
    if (p.matrices * p.m * p.n * p.k == 0) return {};
    std::vector<int64_t> numbers = p.shape;
    p.left.append_to(numbers);
    p.right.append_to(numbers);
    if (p.conv) {
      numbers.insert(numbers.end(),
                     {p.conv->strides[0], p.conv->strides[1], p.conv->dilations[0], p.conv->dilations[1]});
      numbers.insert(numbers.end(), {p.pads_before[0], p.pads_before[1], p.pads_after[0], p.pads_after[1]});
    }
    numbers.insert(numbers.end(), {gemm_.allows_tf32 ? 1 : 0, plan().may_overflow ? 1 : 0});
    return key_of(sizes, numbers);
  }

  std::vector<Candidate> own_candidates(const Sizes& sizes) const override {
    const BoundGemm p = bind(sizes);
    const int64_t multiprocessors = environment().gpu.multiprocessors;
    std::vector<Candidate> candidates;
    for (size_t form = 0; form < configs_.size(); ++form) {
      const GemmConfig& config = configs_[form];
      const int64_t tiles = tiles_of(p, config);
      if (must_spare_digits(sizes) ? rounds_float32(config.math) : config.math == Math::Split) continue;
      const bool is_too_large =
          config.math != Math::Split && config.rows > 32 && (config.rows >= 2 * p.m || config.columns >= 4 * p.n);
      const bool is_too_small = config.is_gemv
                                    ? p.m > 4 * config.rows
                                    : config.math != Math::Split && config.rows < 64 && tiles > 4 * multiprocessors;
      if (is_too_large || is_too_small) continue;
      for (const int64_t splits : {1, 2, 3, 4, 6, 8}) {
        if (splits > 1 &&
            (splits > most_splits(form) || 2 * splits > steps_of(p) || tiles * splits > 2 * multiprocessors))
          break;
        candidates.push_back(
            {name_of(form, splits), [this, form, splits, sizes] { return build(form, splits, sizes); }, form_at(form)});
      }
    }
    return candidates;
  }

  std::vector<Candidate> library_candidates(const Sizes& sizes) const override {
    const BoundGemm p = bind(sizes);
    // Libraries store the sums in the output before any epilogue that they lack.
    const plan::Buffer& output = plan().buffers[gemm_.epilogue.output];
    const bool is_widened = plan().buffers[p.left.buffer].narrowed && output.dtype == DType::Float32;
    if ((output.dtype != p.left.dtype && !is_widened) || !is_float(p.left.dtype)) return {};
    if (plan().may_overflow && !is_inspected(plan(), gemm_.epilogue.output)) return {};
    if (must_spare_digits(sizes) && has_tf32_weights(plan(), gemm_, environment().target)) return {};
    if (!is_aligned(plan(), gemm_.left) || !is_aligned(plan(), gemm_.right)) return {};
    const std::optional<plan::LibraryEpilogue> epilogue = as_library_epilogue(plan(), gemm_);
    const bool allows_tf32 = gemm_.rounds_to_tf32(sizes) && environment().target.has_tf32();
    LibraryGemm problem{p, allows_tf32, gemm_.epilogue.output, output.dtype};
    if (epilogue) {
      problem.bias = epilogue->bias ? environment().weights.in_type(*epilogue->bias, output.dtype) : nullptr;
      if (epilogue->bias && problem.bias == nullptr) return {};
      problem.residual = epilogue->residual;
      problem.relu = epilogue->relu;
    }

    std::vector<Candidate> candidates;
    try {
      candidates =
          p.conv ? cudnn_candidates(environment().gpu, problem) : cublas_candidates(environment().gpu, problem);
    } catch (const Error& error) {
      // The generated kernels serve every shape, so a library that is missing or refuses one costs only speed.
      static std::array<std::atomic<bool>, 2> has_told{};
      const bool is_news = error.kind() == ErrorKind::DeviceUnavailable && !has_told[p.conv ? 1 : 0].exchange(true);
      log(is_news ? LogLevel::Notice : LogLevel::Debug,
          text("tuning with Laneway's own kernels only: {}", error.what()));
    }
    if (!epilogue) {
      for (Candidate& candidate : candidates) candidate.build = followed_by_epilogue(std::move(candidate.build), sizes);
    }
    return candidates;
  }

 private:
  const plan::Plan& plan() const { return environment().plan; }
  BoundGemm bind(const Sizes& sizes) const { return {plan(), gemm_, sizes}; }
  int64_t most_splits(size_t form) const {
    return environment().target.has_clusters() && !configs_[form].is_gemv ? 8 : 1;
  }
  std::string name_of(size_t form, int64_t splits) const { return text("{}/{}", configs_[form].name(), splits); }

  // The last form whose tile is no larger than this.
  size_t form_within(int rows, int64_t columns) const {
    size_t form = configs_.size() - 1;
    while (form > 0 && (configs_[form].rows > rows || configs_[form].columns > columns)) --form;
    return form;
  }
  size_t gemv_form() const { return form_within(kMostGemvRows, 64); }
  size_t split_form() const {
    const size_t wide = std::ranges::find(configs_, Math::Split, &GemmConfig::math) - configs_.begin();
    return gemm_.shape[3].constant().value_or(INT64_MAX) <= configs_[wide + 1].columns ? wide + 1 : wide;
  }
  size_t medium_form() const { return form_within(64, 64); }
  size_t large_form() const { return form_within(128, std::max<int64_t>(gemm_.shape[3].constant().value_or(128), 64)); }

  bool has_gemv_first_form() const {
    return configs_[0].is_gemv && evaluate(gemm_.shape[2], Sizes(plan().size_names.size(), 1)) <= kMostGemvRows;
  }

  // Whether some forms round to TF32, and may not at these sizes.
  bool must_spare_digits(const Sizes& sizes) const {
    return std::ranges::count(configs_, Math::Split, &GemmConfig::math) > 0 && !gemm_.rounds_to_tf32(sizes);
  }

  size_t first_form(const Sizes& sizes) const {
    const BoundGemm p = bind(sizes);
    if (p.m <= kMostGemvRows && has_gemv_first_form()) return gemv_form();
    if (must_spare_digits(sizes)) return split_form();
    const bool fills_gpu = p.m > 64 && tiles_of(p, configs_[large_form()]) >= environment().gpu.multiprocessors;
    return fills_gpu ? large_form() : medium_form();
  }

  Launcher build(size_t form, int64_t splits, const Sizes& sizes) const {
    const GemmConfig& config = configs_[form];
    const BoundGemm p = bind(sizes);
    kernels::GemmParameters sized = parameters_of(p, config, splits);
    sized.right_is_weights = plan().buffers[p.right.buffer].kind == plan::BufferKind::Constant ? 1 : 0;
    BoundView right = p.right;
    if (p.conv) right.strides = {p.n * p.k, 0, p.k};  // each group's filters as one matrix
    const Grid grid{tiles_of(p, config) * splits, config.threads(), config.shared_bytes(divide_up(steps_of(p), splits)),
                    static_cast<unsigned>(splits)};
    return {name_of(form, splits),
            [sized, left = p.left, right, launch = bind_form(form_at(form), sizes, grid)](const Launch& where) {
              kernels::GemmParameters parameters = sized;
              parameters.left = left.operand(where.frame);
              parameters.right = right.operand(where.frame);
              launch(where, &parameters);
            }};
  }

  std::function<std::optional<Launcher>()> followed_by_epilogue(std::function<std::optional<Launcher>()> build_gemm,
                                                                const Sizes& sizes) const {
    if (const std::lock_guard lock(separating_); !separate_step_) {
      separate_epilogue_ = in_place_epilogue(gemm_.epilogue);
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
