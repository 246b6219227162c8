#include "codegen/attention_source.h"

#include <algorithm>

#include "codegen/fused_source.h"
#include "codegen/wgmma_source.h"

namespace lw::codegen {
namespace {

int round_up(int count, int unit) { return (count + unit - 1) / unit * unit; }

struct Head {
  Head(const plan::Plan& plan, const plan::Attention& attention)
      : type(plan.buffers[attention.queries.buffer].dtype),
        element(static_cast<int>(size_of(type))),
        features(static_cast<int>(attention.keys.shape[3].constant_term())),
        value_features(static_cast<int>(attention.values.shape[3].constant_term())) {}

  // A thread's registers hold the results of 256 features.
  int slice() const { return value_features <= 256 ? value_features : round_up(value_features / 2, 8); }

  DType type;
  int element;
  int features;
  int value_features;
};

AttentionConfig for_warps(const Head& head, const AttentionTile& tile, Math math, int widest_split = 128) {
  constexpr int kMostRowBytes = 512;
  // Products that keep all digits need further registers for each operand.
  const int slice = math == Math::Split ? std::min(head.slice(), widest_split) : head.slice();
  const int part = math == Math::Split && head.features > 128 ? 64 : kMostRowBytes / head.element;
  AttentionConfig config{tile, math, std::min(head.features, part), slice};
  const int row = round_up(config.part_features * head.element, 32);
  const int value_row = round_up(config.slice_features * head.element, 32);
  const int operands = (config.queries() + config.keys()) * (row + 16) + config.keys() * (value_row + 16);
  const int results = config.threads() / 2 * (value_row / head.element + 8) * 4;
  config.shared_bytes = std::max(operands, results);
  return config;
}

AttentionConfig for_warpgroups(const Head& head, const AttentionTile& tile) {
  constexpr int kNotes = 256;
  const auto slab_for = [](int bytes) { return round_up(bytes, 64) % 128 == 0 ? 128 : 64; };
  const int slice = round_up(head.slice(), is_half(head.type) ? 32 : 8);
  AttentionConfig config{tile,
                         Math::Warpgroup,
                         head.features,
                         slice,
                         slab_for(head.features * head.element),
                         slab_for((is_half(head.type) ? slice : tile.warp_keys) * head.element)};
  const int row = round_up(head.features * head.element, config.slab_bytes);
  config.shared_bytes = kNotes + config.queries() * row + 2 * config.keys() * (row + slice * head.element);
  return config;
}

}  // namespace

std::string AttentionConfig::name() const {
  const bool is_named = math == Math::Split || math == Math::Warpgroup;
  return text("{}Attention-{}x{}-{}", is_named ? name_of(math) : "", query_warps, key_warps, warp_keys);
}

std::vector<AttentionConfig> attention_configs(const plan::Plan& plan, const plan::Attention& attention,
                                               const Target& target) {
  const Head head(plan, attention);
  const Math math = warp_math(head.type, attention.allows_tf32, target);
  std::vector<AttentionConfig> configs;
  const auto add = [&](AttentionConfig config) {
    // Each warp's largest scores and totals.
    if (attention.weight_steps) config.shared_bytes += config.threads() * sizeof(float);
    if (config.shared_bytes <= target.shared_bytes) configs.push_back(config);
  };
  const auto add_for_warps = [&](Math of_warps, int most_query_warps) {
    // Scores and results share a thread's registers.
    const bool is_tight = head.slice() > 64 || (attention.past && of_warps != Math::Warp);
    const int most_keys = is_tight ? (of_warps == Math::Warp ? 32 : 16) : of_warps == Math::Warp ? 64 : 32;
    // Blackwell's compiler takes more of them. A past is too long to read once for each slice.
    const int widest_split = target.level >= 100 && !attention.past ? 32 : 128;
    for (const AttentionTile& tile : tiles_for(target).attention) {
      const bool loads_too_much = of_warps == Math::Split && head.features > 256 && tile.key_warps < 4;
      if (tile.query_warps <= most_query_warps && tile.warp_keys <= most_keys && !loads_too_much)
        add(for_warps(head, tile, of_warps, widest_split));
    }
  };
  if (head.type == DType::Float32 && math == Math::Warp && !attention.bounds) add_for_warps(Math::Split, 1);
  if (const AttentionConfig wide = for_warps(head, kTileForAPast, math);
      attention.past && is_half(head.type) && math == Math::Warp && 2 * wide.shared_bytes < target.shared_bytes) {
    add(wide);
  }
  add_for_warps(math, INT32_MAX);
  // Packed values need the map's last axis for themselves, and no map covers pages.
  const bool suits_tma = !attention.past && (!attention.bounds || attention.queries.shape[0] == 1);
  if (target.has_warpgroups() && math == Math::Warp && suits_tma && !attention.weight_steps) {
    const int widest = std::max(head.features, head.value_features) * head.element;
    for (const AttentionTile& tile : warpgroup_attention_tiles(head.type, widest)) {
      // The fullest tile has no registers to spare for a mask.
      if (attention.mask() == nullptr || tile.query_warps * tile.warp_keys < 12 * 128) add(for_warpgroups(head, tile));
    }
  }
  return configs;
}

Source generate_attention(const plan::Plan& plan, const plan::Attention& attention, const AttentionConfig& config) {
  const Head head(plan, attention);
  const bool has_warpgroups = config.math == Math::Warpgroup;
  const std::string instructions =
      has_warpgroups
          ? generate_wgmma("multiply_keys", {head.type, config.warp_keys}) +
                generate_wgmma("multiply_values", {head.type, config.slice_features, true, is_half(head.type)})
          : "";
  Source source = generate_score(plan, attention);
  source.text += text(
      "#include \"attention/{}_attention.cuh\"\nstruct Config {{\nusing Element = {};\n"
      "static constexpr Math kMath = Math::{};\n"
      "static constexpr u32 kQueryWarps = {}, kKeyWarps = {}, kWarpKeys = {}, kFeatures = {}, kValueFeatures = {};\n"
      "static constexpr u32 kPartFeatures = {}, kSliceFeatures = {}, kSlabBytes = {}, kValueSlabBytes = {};\n"
      "static constexpr bool kZeroMaskedRows = {}, kZeroNanRows = {}, kIsPacked = {}, kHasPast = {}, kHasWeightSteps = "
      "{};\n{}}};\n",
      has_warpgroups ? "warpgroup" : "warp", stored_type(head.type), name_of(config.math), config.query_warps,
      config.key_warps, config.warp_keys, head.features, head.value_features, config.part_features,
      config.slice_features, config.slab_bytes, config.value_slab_bytes,
      attention.zeroed_rows == ir::ZeroedRows::Masked, attention.zeroed_rows == ir::ZeroedRows::Nan,
      attention.bounds.has_value(), attention.past.has_value(), attention.weight_steps.has_value(), instructions);
  source.text +=
      entry_point(config.threads(), 1, has_warpgroups ? "WarpgroupAttentionParameters" : "AttentionParameters",
                  text("{}Attention<Config, Fused, Args>(p, a).run()", has_warpgroups ? "Warpgroup" : "Warp"));
  return source;
}

}  // namespace lw::codegen
