#include "codegen/gemm_source.h"

#include <algorithm>

#include "codegen/fused_source.h"
#include "codegen/loop_source.h"
#include "codegen/wgmma_source.h"
#include "plan/further_results.h"

namespace lw::codegen {
namespace {

DType type_of(const plan::Plan& plan, const plan::View& view) { return plan.buffers[view.buffer].dtype; }

bool is_aligned(const plan::Plan& plan, const plan::Gemm& gemm) {
  return plan::is_aligned(plan, gemm.left) && (gemm.quantization || plan::is_aligned(plan, gemm.right));
}

bool widens_float8(const plan::Plan& plan, const plan::Gemm& gemm) {
  return multiplied_type(plan, gemm) == DType::Float8E4M3FN && plan.precision == Precision::Fp32;
}

int spatial_axes(const plan::Gemm& gemm) { return !gemm.conv ? 0 : gemm.conv->depth ? 3 : 2; }

// How many of a step's four slices of 32 bytes hold anything.
int64_t slices_of(const plan::Plan& plan, const plan::Gemm& gemm) {
  const std::array<ir::Expr, 4>& right = gemm.right.shape;
  const std::optional<int64_t> k = (gemm.conv ? right[1] * right[2] * right[3] : right[3]).constant();
  const auto element = static_cast<int64_t>(size_of(type_of(plan, gemm.left)));
  return k ? std::clamp<int64_t>((*k * element + 31) / 32, 1, 4) : 4;
}

// The widest rows that leave little of a stage empty. A group's must not reach into the next one's channels.
std::optional<int> persistent_row_bytes(const plan::Plan& plan, const plan::Gemm& gemm) {
  const std::optional<int64_t> k = gemm.right.shape[3].constant();
  if (!k) return 128;
  const int64_t bytes = *k * static_cast<int64_t>(size_of(type_of(plan, gemm.right)));
  const bool has_groups = gemm.conv && gemm.conv->groups > 1;
  for (const int row : {128, 64, 32}) {
    const int64_t padded = divide_up(bytes, row) * row;
    if (has_groups ? padded == bytes : 3 * padded <= 4 * bytes || row == 32) return row;
  }
  return std::nullopt;
}

void add_persistent(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target,
                    std::vector<GemmConfig>& configs) {
  constexpr int kMostStages = 16;
  constexpr int kMostSharedTaps = 11;
  const std::optional<int> row_bytes = persistent_row_bytes(plan, gemm);
  if (!row_bytes || !is_aligned(plan, gemm)) return;
  const auto add = [&](GemmConfig config) {
    const TileTable& card = tiles_for(target);
    const size_t room = card.shared_bytes / config.blocks - card.reserved_bytes;
    for (; config.row_bytes >= 32; config.row_bytes /= 2) {
      config.stages = kMostStages;
      while (config.stages > 1 && config.shared_bytes(0) > room) --config.stages;
      // A stage is given back a step late, so with two nothing would be loaded ahead.
      if (config.stages > 2) return configs.push_back(config);
    }
  };
  const auto width =
      static_cast<int>(gemm.conv && gemm.conv->strides[1] == 1 ? gemm.right.shape[2].constant_term() : 1);
  const bool is_float8 = multiplied_type(plan, gemm) == DType::Float8E4M3FN;
  for (const GemmTile& tile : persistent_gemm_tiles()) {
    // A stage's sums of FP8 take as many registers again.
    if (is_float8 && (tile.blocks > 1 || tile.rows * tile.columns > 64 * 32 * tile.warps_m * tile.warps_n)) continue;
    add({tile, GemmKind::Persistent, Math::Warpgroup, *row_bytes});
    if (!is_float8 && tile.blocks == 1 && width > 1 && width <= kMostSharedTaps && tile.rows >= 128 &&
        tile.columns <= 128 && gemm.conv->dilations[1] <= 16)
      add({tile, GemmKind::Persistent, Math::Warpgroup, *row_bytes, width, static_cast<int>(gemm.conv->dilations[1])});
  }
}

void add_streaming(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target,
                   std::vector<GemmConfig>& configs) {
  constexpr int64_t kLongestPrologueRow = 16384;  // in bytes
  const DType type = type_of(plan, gemm.left);
  const std::optional<int64_t> k = gemm.right.shape[3].constant();
  if (warp_math(type, gemm.allows_tf32, target) != Math::Warp ||
      plan.buffers[gemm.right.buffer].kind != plan::BufferKind::Constant || k.value_or(0) == 0 ||
      gemm.shape[0] * gemm.shape[1] != 1) {
    return;
  }
  const std::optional<plan::Quantization>& packed = gemm.quantization;
  const auto element = static_cast<int64_t>(size_of(type));
  const int64_t run =
      packed ? std::min({128 / packed->bits, packed->block, is_half(type) ? int64_t{32} : 8}) : 16 / element;
  for (const GemmTile& tile : streaming_gemm_tiles()) {
    GemmConfig config{tile, GemmKind::Streaming, is_half(type) ? Math::Warp : Math::Split};
    config.run = static_cast<int>(run);
    // No kernel starts early on older cards, and the largest tiles would spill on newer ones.
    if (!target.has_dependent_launch() || (target.level > 90 && tile.rows > 16)) config.blocks /= 2;
    // Float32's three products, and codes, take further registers. A line has too many codes for parts.
    const bool is_wide = tile.columns * config.parts() > 16;
    if (!is_half(type) && (is_wide || tile.rows > (packed ? 8 : 16))) continue;
    if (packed && (config.parts() > 1 || (is_wide && tile.rows > 16))) continue;
    if (packed || !is_half(type))
      config.stages = std::min(tile.stages, tile.rows > 8 || (packed && !is_half(type)) ? 2 : 4);
    const int64_t passes = divide_up(*k, config.pass());
    config.stages = static_cast<int>(divide_up(*k, passes * config.pass() / config.stages));
    configs.push_back(config);
    if (!gemm.prologue || tile.rows > 8 || *k * element > kLongestPrologueRow) continue;
    config.prologue_bytes = static_cast<int>(plan::kMostRowsOfAPrologue * *k * element);
    configs.push_back(config);
  }
}

// In the GEMM's columns. A thread stores 16 bytes at once where that leaves it the registers for its other operands.
int run_width(const plan::Plan& plan, const plan::Gemm& gemm, GemmKind kind) {
  const plan::Kernel& epilogue = gemm.epilogue;
  const int least = epilogue.sums_for_a_result;
  if (kind == GemmKind::Gemv) return least;
  size_t loaded_bytes = 0;
  for (const ir::Instruction& in : epilogue.body.instructions) {
    if (in.op == ir::Op::Load && in.uses_variable(plan::kRow) && in.uses_variable(plan::kColumn))
      loaded_bytes += size_of(plan.buffers[epilogue.reads[in.target]].dtype);
  }
  const bool is_light = size_of(plan.buffers[epilogue.output].dtype) <= 2 && loaded_bytes <= 2;
  const ir::Expr columns = floor_div(gemm.shape[3], gemm.conv ? gemm.conv->groups : 1);
  int width = kind == GemmKind::Persistent && is_light ? 8 : 4;
  while (width > least && !exact_div(columns, width)) width /= 2;
  return width;
}

std::string quantization_members(const plan::Plan& plan, const std::optional<plan::Quantization>& packed) {
  if (!packed) return "static constexpr u32 kBits = 0;\n";
  return text(
      "static constexpr u32 kBits = {}, kBlock = {};\nstatic constexpr bool kHasZeros = {};\n"
      "using Scale = {};\nusing Zero = {};\n",
      packed->bits, packed->block, packed->zeros.has_value(), stored_type(plan.buffers[packed->scales].dtype),
      stored_type(packed->zeros ? plan.buffers[*packed->zeros].dtype : DType::UInt8));
}

}  // namespace

std::string GemmConfig::name() const {
  const auto families = std::to_array<std::string_view>({"Gemv", "Streaming", name_of(math), "Persistent"});
  return text("{}-{}x{}-{}x{}-{}{}{}{}", families.at(static_cast<size_t>(kind)), rows, columns, warps_m, warps_n,
              stages, taps > 1 ? "-taps" : "", kind == GemmKind::Persistent && blocks > 1 ? "-twice" : "",
              prologue_bytes > 0 ? "-prologue" : "");
}

size_t GemmConfig::shared_bytes(int64_t steps) const {
  constexpr int64_t kAlignment = 1024;
  constexpr int64_t kStagedSums = int64_t{8} * 16 * 64 * 4;
  constexpr int64_t kBarriers = 16;
  if (kind == GemmKind::Gemv) return 0;
  if (kind == GemmKind::Streaming) return sizeof(float) * warps_n * parts() * rows * (columns + 4) + prologue_bytes;
  if (kind == GemmKind::Persistent) {
    const int64_t left = divide_up(int64_t{loaded_rows()} * row_bytes, kAlignment) * kAlignment;
    return stages * (left + int64_t{taps} * columns * row_bytes + kBarriers) + kStagedSums / blocks;
  }
  return std::max(std::min<int64_t>(steps, stages) * (rows + columns) * row_bytes, int64_t{rows} * columns * 4);
}

bool has_tf32_weights(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target) {
  const plan::Buffer& weights = plan.buffers[gemm.right.buffer];
  return weights.kind == plan::BufferKind::Constant && weights.dtype == DType::Float32 && weights.only_multiplied &&
         warp_math(DType::Float32, gemm.allows_tf32, target) == Math::Warp;
}

std::vector<GemmConfig> gemm_configs(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target) {
  const DType type = multiplied_type(plan, gemm);
  const Math math = warp_math(type, gemm.allows_tf32, target);
  const std::span<const GemmTile> tiles = tiles_for(target).gemm;
  std::vector<GemmConfig> configs;
  if (!gemm.conv && is_float(type) && is_aligned(plan, gemm)) {
    for (const int rows : {1, 4})
      configs.push_back(
          {{rows, 4 * gemm.epilogue.sums_for_a_result, 1, 4, gemm.quantization && rows == 1 ? 8 : 4}, GemmKind::Gemv});
    add_streaming(plan, gemm, target, configs);
  }
  if (type == DType::Float32 && math == Math::Warp && !gemm.conv) {
    const GemmTile& wide = tiles[0];
    const GemmTile tall{wide.columns, wide.rows, wide.warps_n, wide.warps_m, wide.stages, wide.blocks};
    for (const GemmTile& tile : {wide, tall}) configs.push_back({tile, GemmKind::Tiled, Math::Split});
  }

  const bool has_warpgroups = target.has_warpgroups() && math == Math::Warp;
  // Without TMA, nothing can round wgmma's right operand.
  const bool has_warpgroup_tiles =
      has_warpgroups && type != DType::Float8E4M3FN && (type != DType::Float32 || has_tf32_weights(plan, gemm, target));
  for (const GemmTile& tile : tiles) {
    // Plain FMA holds a tile's operands in registers too, and widening them takes more.
    const bool widens = type == DType::Float8E4M3FN || (math == Math::Fma && is_half(type));
    const int most_sums = widens ? 32 : math == Math::Fma ? 64 : 128;
    const bool fits = tile.rows * tile.columns <= most_sums * 32 * tile.warps_m * tile.warps_n;
    if (fits && (!has_warpgroup_tiles || tile.rows < 64)) configs.push_back({tile, GemmKind::Tiled, math});
  }
  if (has_warpgroup_tiles) {
    for (const GemmTile& tile : warpgroup_gemm_tiles()) configs.push_back({tile, GemmKind::Tiled, Math::Warpgroup});
  }
  if (has_warpgroups && !gemm.quantization && !widens_float8(plan, gemm)) add_persistent(plan, gemm, target, configs);
  return configs;
}

Source generate_gemm(const plan::Plan& plan, const plan::Gemm& gemm, const GemmConfig& config, const Target& target) {
  struct Family {
    std::string_view header, parameters, call;
  };
  constexpr std::array<Family, 4> kFamilies{
      {{"gemv", "GemmParameters", "gemv<Config, Fused>(p, a)"},
       {"streaming_gemm", "GemmParameters", "StreamingGemm<Config, Fused, Args>(p, a).run()"},
       {"tiled_gemm", "GemmParameters", "TiledGemm<Config, Fused, Args>(p, a).run()"},
       {"persistent_gemm", "PersistentGemmParameters", "PersistentGemm<Config, Fused, Args>(p, a).run()"}}};
  const Family& family = kFamilies.at(static_cast<size_t>(config.kind));
  const DType type = multiplied_type(plan, gemm);
  const bool is_persistent = config.kind == GemmKind::Persistent;

  // With few rows, a block stores only a few values.
  Source source =
      generate_epilogue(plan, gemm, run_width(plan, gemm, config.kind), config.kind < GemmKind::Tiled ? 128 : 4);
  source.text += text(
      "#include \"gemm/{}.cuh\"\nstruct Config {{\nusing Element = {};\nusing Sum = {};\n"
      "static constexpr Math kMath = Math::{};\n"
      "static constexpr u32 kRows = {}, kColumns = {}, kWarpsM = {}, kWarpsN = {}, kStages = {}, kSlices = {};\n"
      "static constexpr u32 kRowBytes = {}, kTaps = {}, kTapDistance = {}, kJoinedGroups = {}, kOwnChannels = {};\n"
      "static constexpr u32 kRun = {}, kBlocks = {}, kAxes = {};\n"
      "static constexpr bool kConvolves = kAxes > 0, kAligned = {}, kIsRightTf32 = {};\n{}{}}};\n",
      family.header, stored_type(type), ir::is_byte(type) ? "i32" : "float", name_of(config.math), config.rows,
      config.columns, config.warps_m, config.warps_n, config.stages,
      config.math == Math::Warpgroup ? 4 : slices_of(plan, gemm), config.row_bytes, config.taps, config.tap_distance,
      gemm.conv ? gemm.conv->joined_groups : 1, gemm.conv ? gemm.conv->own_channels : 0, config.run, config.blocks,
      spatial_axes(gemm), is_aligned(plan, gemm), has_tf32_weights(plan, gemm, target),
      quantization_members(plan, gemm.quantization),
      config.math == Math::Warpgroup
          ? generate_wgmma("multiply", {type, config.columns / config.warps_n, !is_persistent})
          : "");
  if (widens_float8(plan, gemm)) source.text.insert(0, "#define LW_WIDENS_FLOAT8 1\n");
  std::string call(family.call);
  if (gemm.prologue && config.prologue_bytes > 0) {
    Source prologue = generate_prologue(plan, *gemm.prologue, config.threads());
    source.text += prologue.text;
    source.of_prologue = std::move(prologue.arguments);
    call.insert(call.size() - 1, "[&](Config::Element* to, u32 row) { prologue(b, to, row); }");
  }
  source.text += entry_point(config.threads(), config.blocks, family.parameters, call, source.of_prologue.has_value());
  return source;
}

}  // namespace lw::codegen
