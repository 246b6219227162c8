#include <algorithm>
#include <cmath>

#include "codegen/attention_source.h"
#include "cuda/libraries.h"
#include "cuda/tensor_map.h"

namespace lw::cuda {
namespace {

using codegen::AttentionConfig;
using codegen::Math;
using kernels::AttentionPass;
using kernels::KeySkipping;

// With fewer keys, skipping some gains less than it costs to look for them, or to launch a repair.
constexpr int64_t kFewestKeysToScan = 257;
constexpr int64_t kFewestKeysToRepair = 512;

// A step of attention at fixed sizes, in one of its forms.
class AttentionLaunch {
 public:
  AttentionLaunch(const Environment& environment, const plan::Attention& attention, const AttentionConfig& config,
                  const Sizes& sizes)
      : environment_(environment),
        attention_(attention),
        config_(config),
        sizes_(sizes),
        p_(environment.plan, attention, sizes) {}

  bool is_possible() const {
    return !has_warpgroups() || (suits_tma(p_.queries) && suits_tma(p_.keys) && suits_tma(p_.values));
  }

  int64_t tiles() const { return matrices() * query_tiles() * slices(); }
  int64_t keys() const { return evaluate(attention_.score.columns, sizes_); }
  int64_t keys_of_a_sequence() const { return keys() / std::max<int64_t>(sequences(), 1); }

  // Among blocks, where few queries would leave most of the GPU idle.
  int64_t most_splits() const {
    if (!attention_.score.scratch || attention_.bounds || attention_.weight_steps || tiles() == 0) return 1;
    const int64_t room = count_of(*attention_.score.scratch) / (rows() * (p_.values.shape[3] + 4));
    const int64_t spare = environment_.gpu.multiprocessors * (has_warpgroups() ? 1 : 2) / tiles();
    return std::max<int64_t>(std::min({room, spare, keys() / std::max(2 * config_.keys(), 256)}), 1);
  }

  std::string name(int64_t splits) const { return text("{}/{}", config_.name(), splits); }

  Launcher build(const SharedForm& form, int64_t splits) const {
    if (tiles() == 0) return {};
    kernels::WarpgroupAttentionParameters sized{.attention = parameters(splits)};
    Grid grid{tiles() * splits, config_.threads(), config_.shared_bytes};
    if (has_warpgroups()) grid.blocks = share_among_multiprocessors(sized, grid.blocks / query_tiles());

    std::vector<std::pair<KernelLaunch, AttentionPass>> passes{{bind_form(form, sizes_, grid), AttentionPass::Attend}};
    if (splits > 1) {
      const Grid all_rows{divide_up(rows() * p_.values.shape[3] / 4, config_.threads()), config_.threads()};
      passes.emplace_back(bind_form(form, sizes_, all_rows), AttentionPass::Join);
    } else if (sized.attention.skipping == KeySkipping::Always && std::isfinite(sized.attention.floor)) {
      passes = {{passes[0].first, AttentionPass::Flag}, {passes[0].first, AttentionPass::Repair}};
    }
    const auto launch = [sized, passes, p = p_, config = config_, bounds = attention_.bounds, past = attention_.past,
                         scratch = attention_.score.scratch, may_be_first = may_be_first()](Launch where) {
      // It reads the table without waiting, and the kernel before a run's first may be the one that brings that.
      if (past && may_be_first) where.follows_kernel = false;
      kernels::WarpgroupAttentionParameters all = sized;
      kernels::AttentionParameters& own = all.attention;
      own.queries = p.queries.operand(where.frame);
      own.keys = p.keys.operand(where.frame);
      own.values = p.values.operand(where.frame);
      own.output = p.output.operand(where.frame);
      if (bounds) own.bounds = static_cast<const unsigned*>(where.frame.buffers[*bounds]);
      if (past) own.past.tables = static_cast<decltype(own.past.tables)>(where.frame.buffers[past->tables]);
      if (scratch) own.scratch = where.frame.buffers[*scratch];
      if (config.math == Math::Warpgroup) add_maps(all, p, config, where.frame);
      for (const auto& [kernel, pass] : passes) {
        own.pass = pass;
        kernel(where, config.math == Math::Warpgroup ? static_cast<void*>(&all) : &own);
        where.follows_kernel = true;
      }
    };
    return {name(splits), launch};
  }

 private:
  bool has_warpgroups() const { return config_.math == Math::Warpgroup; }
  bool may_be_first() const {
    return environment_.plan.buffers[p_.queries.buffer].kind != plan::BufferKind::Intermediate;
  }
  int64_t count_of(plan::BufferId buffer) const { return evaluate(environment_.plan.buffers[buffer].count, sizes_); }
  int64_t sequences() const { return attention_.bounds ? count_of(*attention_.bounds) - 1 : 0; }
  int64_t rows() const { return p_.queries.shape[0] * p_.queries.shape[1] * p_.queries.shape[2]; }
  int64_t sharing_heads() const {
    return std::max<int64_t>(p_.queries.shape[1] / std::max<int64_t>(p_.keys.shape[1], 1), 1);
  }
  int64_t joined_heads() const { return has_warpgroups() ? 1 : sharing_heads(); }
  int64_t matrices() const { return p_.queries.shape[0] * p_.queries.shape[1] / joined_heads(); }
  int64_t query_tiles() const {
    return divide_up(p_.queries.shape[2] * joined_heads(), config_.queries()) + sequences();
  }
  int64_t slices() const { return divide_up(p_.values.shape[3], config_.slice_features); }

  kernels::AttentionParameters parameters(int64_t splits) const {
    kernels::AttentionParameters sized{.query_count = static_cast<unsigned>(p_.queries.shape[2]),
                                       .key_count = static_cast<unsigned>(keys()),
                                       .head_count = static_cast<unsigned>(p_.queries.shape[1]),
                                       .rows = static_cast<unsigned>(rows()),
                                       .sharing_heads = make_divisor(sharing_heads()),
                                       .joined_heads = make_divisor(joined_heads()),
                                       .heads = make_divisor(p_.queries.shape[1] / joined_heads()),
                                       .query_tiles = make_divisor(query_tiles()),
                                       .splits = make_divisor(splits),
                                       .slices = make_divisor(slices()),
                                       .sequences = static_cast<unsigned>(sequences()),
                                       .band_first = -ir::kLargestCount,
                                       .band_last = ir::kLargestCount};
    if (const std::optional<ir::WeightSteps>& steps = attention_.weight_steps) {
      sized.steps_in_one = 1 / steps->step;
      sized.most_steps = steps->most;
    }
    if (attention_.past) sized.past = parameters_of(*attention_.past);
    const ir::Instruction* mask = attention_.mask();
    if (mask == nullptr) return sized;
    const auto bound = [&](int side) {
      return static_cast<int>(std::clamp(evaluate(mask->index[side], sizes_), -ir::kLargestCount, ir::kLargestCount));
    };
    sized.band_first = bound(0);
    sized.band_last = bound(1);
    sized.floor = static_cast<float>(mask->constant.real);
    sized.skipping = skipping(sized.floor, splits);
    sized.scans_keys = has_warpgroups() || keys_of_a_sequence() >= kFewestKeysToScan ? 1 : 0;
    return sized;
  }

  kernels::PastParameters parameters_of(const plan::Past& past) const {
    const auto narrow = [](int64_t number) { return static_cast<unsigned>(number); };
    return {.table_width = narrow(count_of(past.tables) / p_.queries.shape[0]),
            .page_tokens = make_divisor(past.page_tokens),
            .entry = narrow(past.entry),
            .keys = {narrow(past.keys.offset), narrow(past.keys.pitch)},
            .values = {narrow(past.values.offset), narrow(past.values.pitch)},
            .new_keys = narrow(p_.keys.shape[2])};
  }

  KeySkipping skipping(float floor, int64_t splits) const {
    if (std::isinf(floor)) return KeySkipping::Always;
    if (splits > 1) return KeySkipping::Never;
    const bool is_float16 =
        p_.queries.dtype == DType::Float16 && !environment_.plan.buffers[p_.queries.buffer].narrowed;
    // Holes in a mask, which only a repair can skip around, cost most in long sequences.
    const bool is_far_below_products = attention_.scale() && floor < (is_float16 ? -0x1p15F : -0x1p27F);
    const int64_t fewest_to_repair = kFewestKeysToRepair * (is_far_below_products ? 4 : 1);
    if (attention_.score.scratch && keys_of_a_sequence() >= fewest_to_repair) return KeySkipping::Always;
    return is_far_below_products ? KeySkipping::IfEachRowSees : KeySkipping::Never;
  }

  // Gives the blocks.
  int64_t share_among_multiprocessors(kernels::WarpgroupAttentionParameters& sized, int64_t heads) const {
    const int64_t multiprocessors = environment_.gpu.multiprocessors;
    const kernels::AttentionParameters& p = sized.attention;
    const bool is_triangle = p.skipping != KeySkipping::Never && !attention_.bounds &&
                             p.band_first <= -p_.queries.shape[2] && p.band_last < p_.keys.shape[2];
    sized.mirrors = is_triangle && heads * query_tiles() > multiprocessors ? 1 : 0;
    sized.units_in_a_head = make_divisor(divide_up(query_tiles(), sized.mirrors + 1));
    sized.units = static_cast<unsigned>(heads) * sized.units_in_a_head.value;
    return std::min<int64_t>(sized.units, multiprocessors);
  }

  static void add_maps(kernels::WarpgroupAttentionParameters& all, const BoundAttention& p,
                       const AttentionConfig& config, const plan::Frame& frame) {
    all.queries = map_boxes(p.queries, frame, config.queries(), config.slab_bytes);
    all.keys = map_boxes(p.keys, frame, config.keys(), config.slab_bytes);
    if (!is_half(p.values.dtype)) return;
    BoundView values = p.values;
    if (all.attention.bounds != nullptr) {
      // See load_values. Rows before the first token are never read.
      values.offset_bytes -= config.keys() * values.strides[2] * static_cast<int64_t>(size_of(values.dtype));
      values.shape[0] = values.shape[2] + 1;
      values.shape[2] = config.keys();
      values.strides[0] = values.strides[2];
    }
    all.values = map_boxes(values, frame, config.keys(), config.value_slab_bytes);
  }

  const Environment& environment_;
  const plan::Attention& attention_;
  const AttentionConfig& config_;
  const Sizes sizes_;
  const BoundAttention p_;
};

class AttentionStep final : public Step {
 public:
  AttentionStep(const Environment& environment, const plan::Attention& attention)
      : Step(environment),
        attention_(attention),
        configs_(attention_configs(environment.plan, attention, environment.target)) {
    for (const AttentionConfig& config : configs_) {
      add_form([this, &config] { return generate_attention(this->environment().plan, attention_, config); },
               config.shared_bytes);
    }
  }

  std::vector<size_t> first_tier() const override {
    if (!must_spare_digits(Sizes(environment().plan.size_names.size(), 1))) return {small_form(), large_form()};
    if (attention_.queries.shape[2].constant()) return {0};
    return {0, small_form(), large_form()};
  }

  Launcher first_choice(const Sizes& sizes) const override {
    const size_t form = must_spare_digits(sizes) ? 0 : suits_large_form(sizes) ? large_form() : small_form();
    const AttentionLaunch launch = at(form, sizes);
    return launch.build(form_at(form), launch.most_splits());
  }

  std::string tuning_key(const Sizes& sizes) const override {
    // The best kernel for packed sequences or for pasts depends on their lengths, which no tuning would know.
    if (attention_.bounds || attention_.past || evaluate(attention_.score.rows, sizes) == 0) return {};
    const BoundAttention p(environment().plan, attention_, sizes);
    std::vector<int64_t> numbers;
    for (const BoundView* view : {&p.queries, &p.keys, &p.values, &p.output}) view->append_to(numbers);
    return key_of(sizes, numbers);
  }

  std::vector<Candidate> own_candidates(const Sizes& sizes) const override {
    const int64_t queries = evaluate(attention_.queries.shape[2], sizes);
    std::vector<Candidate> candidates;
    for (size_t form = 0; form < configs_.size(); ++form) {
      const AttentionConfig& config = configs_[form];
      const AttentionLaunch launch = at(form, sizes);
      if (must_spare_digits(sizes) != (config.math == Math::Split) || !launch.is_possible()) continue;
      const bool is_outclassed = configs_.back().math == Math::Warpgroup && launch.keys_of_a_sequence() >= 1024 &&
                                 launch.tiles() > 4 * int64_t{environment().gpu.multiprocessors};
      const bool is_promising =
          config.math == Math::Warpgroup
              ? queries > 32 && (config.keys() < 2 * launch.keys_of_a_sequence() || form == large_form())
              : !is_outclassed;
      for (int64_t splits = launch.most_splits();; splits = divide_up(splits, 3)) {
        candidates.push_back({launch.name(splits), [=, this] { return launch.build(form_at(form), splits); },
                              form_at(form), is_promising});
        if (splits == 1) break;
      }
    }
    return candidates;
  }

  // cuDNN's takes no score function, and would not look for an overflow in its operands.
  std::vector<Candidate> library_candidates(const Sizes& sizes) const override {
    const BoundAttention p(environment().plan, attention_, sizes);
    const std::optional<float> scale = attention_.scale();
    if (!scale || attention_.past || attention_.weight_steps || attention_.mask() != nullptr ||
        attention_.zeroed_rows != ir::ZeroedRows::None || !is_half(p.queries.dtype) ||
        environment().plan.may_overflow || !environment().target.has_tf32()) {
      return {};
    }
    return unless_missing("cuDNN", [&] { return cudnn_candidates(environment().gpu, p, *scale); });
  }

 private:
  AttentionLaunch at(size_t form, const Sizes& sizes) const {
    return {environment(), attention_, configs_[form], sizes};
  }

  size_t small_form() const { return std::ranges::count(configs_, Math::Split, &AttentionConfig::math); }
  size_t large_form() const { return configs_.size() - 1; }

  bool suits_large_form(const Sizes& sizes) const {
    const AttentionLaunch launch = at(large_form(), sizes);
    const int64_t multiprocessors = environment().gpu.multiprocessors;
    const int64_t queries = evaluate(attention_.queries.shape[2], sizes);
    if (configs_.back().math != Math::Warpgroup) return queries > 32 && launch.tiles() >= multiprocessors;
    return launch.is_possible() && queries > 64 && launch.keys_of_a_sequence() > 64 &&
           4 * launch.tiles() * launch.most_splits() >= multiprocessors;
  }

  // Whether the usual forms round to TF32, and may not at these sizes.
  bool must_spare_digits(const Sizes& sizes) const { return small_form() > 0 && !attention_.rounds_to_tf32(sizes); }

  const plan::Attention& attention_;
  std::vector<AttentionConfig> configs_;
};

}  // namespace

std::unique_ptr<Step> make_attention_step(const Environment& environment, const plan::Attention& attention) {
  return std::make_unique<AttentionStep>(environment, attention);
}

}  // namespace lw::cuda
