#include "codegen/gemm_source.h"

#include <algorithm>

namespace lw::codegen {
namespace {

std::string_view name_of(Math math) {
  if (math == Math::Fma) return "Fma";
  if (math == Math::Split) return "Split";
  return math == Math::Warp ? "Warp" : "Warpgroup";
}

DType type_of(const plan::Plan& plan, const plan::View& view) { return plan.buffers[view.buffer].dtype; }

Math warp_math(DType type, bool allows_tf32, const Target& target) {
  if (type == DType::Float16 || ir::is_byte(type)) return Math::Warp;
  return target.has_tf32() && (type != DType::Float32 || allows_tf32) ? Math::Warp : Math::Fma;
}

bool is_aligned(const plan::Plan& plan, const plan::Gemm& gemm) {
  return plan::is_aligned(plan, gemm.left) && plan::is_aligned(plan, gemm.right);
}

// How many of a step's four slices of 32 bytes hold anything.
int64_t slices_of(const plan::Plan& plan, const plan::Gemm& gemm) {
  const std::array<ir::Expr, 4>& right = gemm.right.shape;
  const std::optional<int64_t> k = (gemm.conv ? right[1] * right[2] * right[3] : right[3]).constant();
  const auto element = static_cast<int64_t>(size_of(type_of(plan, gemm.right)));
  return k ? std::clamp<int64_t>((*k * element + 31) / 32, 1, 4) : 4;
}

// Registers are limited so that `blocks` fit on a multiprocessor.
std::string entry_point(int threads, int blocks, std::string_view parameters, std::string_view call) {
  return text(
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const kernels::{} p, const Args a) {{\n{};\n}}\n",
      threads, blocks, kEntryPoint, parameters, call);
}

}  // namespace

std::string GemmConfig::name() const {
  return text("{}-{}x{}-{}x{}-{}", is_gemv ? "Gemv" : name_of(math), rows, columns, warps_m, warps_n, stages);
}

size_t GemmConfig::shared_bytes(int64_t steps) const {
  constexpr int64_t kAlignment = 1024;
  if (is_gemv) return 0;
  return kAlignment +
         std::max(std::min<int64_t>(steps, stages) * (rows + columns) * 128, int64_t{rows} * (columns + 8) * 4);
}

bool has_tf32_weights(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target) {
  const plan::BufferId weights = gemm.right.buffer;
  if (plan.buffers[weights].kind != plan::BufferKind::Constant || plan.buffers[weights].dtype != DType::Float32)
    return false;
  return warp_math(DType::Float32, gemm.allows_tf32, target) == Math::Warp && plan.buffers[weights].only_multiplied;
}

std::vector<GemmConfig> gemm_configs(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target) {
  const DType type = type_of(plan, gemm.left);
  const Math math = warp_math(type, gemm.allows_tf32, target);
  std::vector<GemmConfig> configs;
  if (!gemm.conv && is_float(type) && is_aligned(plan, gemm)) {
    configs = {{true, Math::Fma, 1, 4, 1, 4, 4}, {true, Math::Fma, 4, 4, 1, 4, 4}};
  }
  if (type == DType::Float32 && math == Math::Warp && !gemm.conv)
    configs.insert(configs.end(), {{false, Math::Split, 16, 64, 1, 4, 6}, {false, Math::Split, 64, 16, 4, 1, 6}});
  configs.insert(configs.end(), {{false, math, 16, 64, 1, 4, 6}, {false, math, 32, 32, 2, 2, 8}});
  // wgmma cannot round its right operand.
  if (target.has_warpgroups() && math == Math::Warp &&
      (type != DType::Float32 || has_tf32_weights(plan, gemm, target))) {
    constexpr Math kMath = Math::Warpgroup;
    configs.insert(configs.end(), {{false, kMath, 64, 32, 4, 1, 6},
                                   {false, kMath, 64, 64, 4, 1, 4},
                                   {false, kMath, 64, 64, 4, 2, 6},
                                   {false, kMath, 64, 128, 4, 2, 4},
                                   {false, kMath, 128, 64, 8, 1, 4},
                                   {false, kMath, 128, 128, 8, 1, 3}});
  } else {
    configs.insert(configs.end(),
                   {{false, math, 64, 64, 2, 2, 4}, {false, math, 128, 64, 4, 2, 3}, {false, math, 128, 128, 2, 4, 3}});
  }

  for (GemmConfig& config : configs) {
    // Without asynchronous copies, more stages only take room from other blocks.
    if (target.level < 80 && !config.is_gemv) config.stages = 2;
    while (config.stages > 2 && config.shared_bytes(config.stages) > target.shared_bytes) --config.stages;
  }
  std::erase_if(configs,
                [&](const GemmConfig& config) { return config.shared_bytes(config.stages) > target.shared_bytes; });
  return configs;
}

Source generate_gemm(const plan::Plan& plan, const plan::Gemm& gemm, const GemmConfig& config, const Target& target) {
  const DType type = type_of(plan, gemm.left);
  const ir::Expr columns = floor_div(gemm.shape[3], gemm.conv ? gemm.conv->groups : 1);
  Source source =
      generate_fused(plan, gemm.epilogue, config.is_gemv ? FusedRole::GemvEpilogue : FusedRole::Epilogue,
                     !config.is_gemv && exact_div(columns, 4) ? 4 : 1, {gemm.left.buffer, gemm.right.buffer});
  const bool has_tf32 = has_tf32_weights(plan, gemm, target);
  source.text += text(
      "#include \"gemm/{}.cuh\"\nstruct Config {{\nusing Element = {};\nusing Sum = {};\n"
      "static constexpr Math kMath = Math::{};\n"
      "static constexpr u32 kRows = {}, kColumns = {}, kWarpsM = {}, kWarpsN = {}, kStages = {}, kSlices = {};\n"
      "static constexpr bool kConvolves = {}, kAligned = {}, kIsRightTf32 = {};\n}};\n",
      config.is_gemv ? "gemv" : "tiled_gemm", stored_type(type), is_float(type) ? "float" : "i32", name_of(config.math),
      config.rows, config.columns, config.warps_m, config.warps_n, config.stages,
      config.math == Math::Warpgroup ? 4 : slices_of(plan, gemm), gemm.conv.has_value(), is_aligned(plan, gemm),
      has_tf32);
  source.text +=
      entry_point(config.threads(), config.math == Math::Warpgroup ? 2 : 1, "GemmParameters",
                  config.is_gemv ? "gemv<Config, Fused>(p, a)" : "TiledGemm<Config, Fused, Args>(p, a).run()");
  return source;
}

std::string AttentionConfig::name() const {
  return text("{}Attention-{}x{}-{}", math == Math::Split ? "Split" : "", query_warps, key_warps, warp_keys);
}

std::vector<AttentionConfig> attention_configs(const plan::Plan& plan, const plan::Attention& attention,
                                               const Target& target) {
  const size_t element = size_of(type_of(plan, attention.queries));
  const auto row_bytes = [&](const plan::View& view) {
    return (view.shape[3].constant_term() * element + 31) / 32 * 32;
  };
  const DType type = type_of(plan, attention.queries);
  const Math math = warp_math(type, attention.allows_tf32, target);
  std::vector<AttentionConfig> configs{{1, 4, 32}, {1, 8, 16}, {1, 2, 16}, {2, 2, 32}, {4, 1, 32}, {4, 1, 64}};
  for (AttentionConfig& config : configs) config.math = math;
  if (type == DType::Float32 && math == Math::Warp && !attention.bounds)
    configs.insert(configs.begin(),
                   {{1, 4, 32, 0, Math::Split}, {1, 8, 16, 0, Math::Split}, {1, 2, 16, 0, Math::Split}});
  for (AttentionConfig& config : configs) {
    const size_t keys = static_cast<size_t>(config.key_warps) * config.warp_keys;
    const size_t tiles =
        (config.queries() + keys) * (row_bytes(attention.keys) + 16) + keys * (row_bytes(attention.values) + 16);
    const size_t results = config.threads() / 2 * (row_bytes(attention.values) / element + 8) * sizeof(float);
    config.shared_bytes = std::max(tiles, results);
  }
  std::erase_if(configs, [&](const AttentionConfig& config) { return config.shared_bytes > target.shared_bytes; });
  return configs;
}

Source generate_attention(const plan::Plan& plan, const plan::Attention& attention, const AttentionConfig& config) {
  const DType type = type_of(plan, attention.queries);
  Source source =
      generate_fused(plan, attention.score, FusedRole::Score, 1, {attention.queries.buffer, attention.keys.buffer});
  source.text += text(
      "#include \"attention/attention.cuh\"\nstruct Config {{\nusing Element = {};\nstatic constexpr Math kMath = "
      "Math::{};\n"
      "static constexpr u32 kQueryWarps = {}, kKeyWarps = {}, kWarpKeys = {}, kFeatures = {}, kValueFeatures = {};\n"
      "static constexpr bool kZeroMaskedRows = {}, kZeroNanRows = {}, kIsPacked = {};\n}};\n",
      stored_type(type), name_of(config.math), config.query_warps, config.key_warps, config.warp_keys,
      attention.keys.shape[3].constant_term(), attention.values.shape[3].constant_term(),
      attention.zeroed_rows == ir::ZeroedRows::Masked, attention.zeroed_rows == ir::ZeroedRows::Nan,
      attention.bounds.has_value());
  source.text += entry_point(config.threads(), 1, "AttentionParameters", "Attention<Config, Fused, Args>(p, a).run()");
  return source;
}

std::string generate_tuning_tasks(DType type) {
  return text(
      "#include \"tuning.cuh\"\nusing namespace lw;\n"
      "extern \"C\" __global__ void {}(const TuningArgs args) {{ run_tuning_task<{}>(args); }}\n",
      kEntryPoint, stored_type(type));
}

}  // namespace lw::codegen
