// A stage of a GEMM takes 128 bytes for each row and column. Small tiles wait for memory, so they get enough stages to
// cover its latency in half of a multiprocessor. Large ones leave room for a second block where the card has it, whose
// products then hide this one's epilogue.
#include "codegen/tiles.h"

#include <algorithm>
#include <array>

namespace lw::codegen {
namespace {

constexpr size_t kKiB = 1024;

// T4, RTX 20. Without asynchronous copies, a third stage would only take room from other blocks.
constexpr auto kTuringGemm = std::to_array<GemmTile>(
    {{16, 64, 1, 4, 2, 3}, {32, 32, 2, 2, 2, 3}, {64, 64, 2, 2, 2, 2}, {128, 64, 4, 2, 2, 1}, {128, 128, 2, 4, 2, 1}});

// A100.
constexpr auto kAmpereGemm = std::to_array<GemmTile>({{16, 64, 1, 4, 6, 2},
                                                      {32, 32, 2, 2, 8, 2},
                                                      {64, 64, 2, 2, 4, 2},
                                                      {128, 64, 2, 2, 3, 2},
                                                      {128, 128, 2, 4, 4, 1},
                                                      {256, 128, 4, 2, 3, 1}});

// A10, L4, RTX 30 to 50.
constexpr auto kConsumerGemm = std::to_array<GemmTile>(
    {{16, 64, 1, 4, 4, 2}, {32, 32, 2, 2, 6, 2}, {64, 64, 2, 2, 3, 2}, {128, 64, 2, 2, 2, 2}, {128, 128, 2, 4, 3, 1}});

// H100 for what wgmma does not serve, and B200.
constexpr auto kDataCentreGemm = std::to_array<GemmTile>({{16, 64, 1, 4, 6, 2},
                                                          {32, 32, 2, 2, 8, 2},
                                                          {64, 64, 2, 2, 4, 2},
                                                          {128, 64, 2, 2, 4, 2},
                                                          {128, 128, 2, 4, 4, 1},
                                                          {256, 128, 4, 2, 4, 1}});

// A head's width decides which of these fit.
constexpr auto kSmallAttention =
    std::to_array<AttentionTile>({{1, 4, 32}, {1, 4, 16}, {1, 2, 16}, {2, 1, 16}, {2, 2, 32}, {4, 1, 32}, {4, 1, 64}});
constexpr auto kLargeAttention =
    std::to_array<AttentionTile>({{1, 4, 32}, {1, 8, 16}, {1, 2, 16}, {2, 2, 32}, {4, 1, 32}, {8, 1, 64}, {4, 1, 64}});

constexpr auto kTables = std::to_array<TileTable>({{75, 64 * kKiB, 0, kTuringGemm, kSmallAttention},
                                                   {80, 164 * kKiB, kKiB, kAmpereGemm, kLargeAttention},
                                                   {86, 100 * kKiB, kKiB, kConsumerGemm, kSmallAttention},
                                                   {90, 228 * kKiB, kKiB, kDataCentreGemm, kLargeAttention},
                                                   {100, 228 * kKiB, kKiB, kDataCentreGemm, kLargeAttention},
                                                   {120, 100 * kKiB, kKiB, kConsumerGemm, kSmallAttention}});

// Half of the registers are left to the next kernel, whose weights come meanwhile. The first that fits a GEMM is its
// first tier.
constexpr auto kStreamingGemm = std::to_array<GemmTile>({{4, 16, 1, 8, 2, 2},
                                                         {2, 8, 1, 8, 2, 2},
                                                         {2, 4, 1, 4, 4, 4},
                                                         {8, 16, 1, 8, 4, 2},
                                                         {8, 16, 1, 4, 8, 4},
                                                         {8, 32, 1, 8, 2, 2},
                                                         {16, 16, 1, 8, 4, 2},
                                                         {16, 32, 1, 8, 2, 2},
                                                         {32, 16, 1, 8, 2, 2},
                                                         {32, 32, 1, 8, 2, 2}});

constexpr auto kWarpgroupGemm = std::to_array<GemmTile>({{64, 32, 4, 1, 6, 2},
                                                         {64, 64, 4, 1, 4, 2},
                                                         {64, 64, 4, 2, 6, 2},
                                                         {64, 128, 4, 2, 4, 2},
                                                         {128, 64, 8, 1, 4, 2},
                                                         {128, 128, 8, 1, 3, 2}});

constexpr auto kPersistentGemm = std::to_array<GemmTile>(
    {{64, 64, 4, 1, 2, 2}, {128, 64, 8, 1, 2, 2}, {128, 32, 4, 1, 2, 2}, {64, 64, 4, 2},   {64, 128, 4, 2},
     {128, 64, 8, 1},      {128, 96, 8, 1},       {128, 128, 8, 1},      {128, 192, 8, 1}, {128, 256, 8, 1},
     {256, 128, 8, 1},     {64, 128, 4, 1},       {64, 192, 4, 1},       {64, 256, 4, 1},  {128, 32, 4, 1},
     {256, 32, 4, 1},      {128, 64, 4, 1},       {256, 64, 4, 1},       {128, 96, 4, 1},  {128, 128, 4, 1}});

// Scores, weights and results must fit a thread's registers: 232 with two warpgroups, and 160 with three.
constexpr auto kHalfTo128 = std::to_array<AttentionTile>({{8, 1, 64}, {12, 1, 96}, {12, 1, 128}, {8, 1, 128}});
constexpr auto kHalfTo256 = std::to_array<AttentionTile>({{8, 1, 64}, {8, 1, 128}});
constexpr auto kHalfTo512 = std::to_array<AttentionTile>({{8, 1, 80}, {8, 1, 64}});
constexpr auto kHalfTo1024 = std::to_array<AttentionTile>({{8, 1, 32}});
constexpr auto kFloatTo256 = std::to_array<AttentionTile>({{8, 1, 96}, {8, 1, 64}});
constexpr auto kFloatTo512 = std::to_array<AttentionTile>({{8, 1, 64}});
constexpr auto kFloatTo1024 = std::to_array<AttentionTile>({{4, 1, 32}});
constexpr auto kFloatTo2048 = std::to_array<AttentionTile>({{4, 1, 16}});

Target target_of(const TileTable& table, int architecture) {
  return {architecture, architecture, table.shared_bytes - table.reserved_bytes};
}

}  // namespace

std::span<const TileTable> tile_tables() { return kTables; }

// Jetson's cards have the memory of one table and the instructions of another.
const TileTable& tiles_for(const Target& target) {
  return *std::find_if(kTables.rbegin(), kTables.rend() - 1, [&](const TileTable& table) {
    return table.level <= target.level && target_of(table, table.level).shared_bytes <= target.shared_bytes;
  });
}

Target target_of(int architecture) {
  return target_of(tiles_for({architecture, architecture, SIZE_MAX}), architecture);
}

std::span<const GemmTile> streaming_gemm_tiles() { return kStreamingGemm; }
std::span<const GemmTile> warpgroup_gemm_tiles() { return kWarpgroupGemm; }
std::span<const GemmTile> persistent_gemm_tiles() { return kPersistentGemm; }

std::span<const AttentionTile> warpgroup_attention_tiles(DType type, int64_t row_bytes) {
  using Tiles = std::span<const AttentionTile>;
  const std::array<Tiles, 4> by_width =
      is_half(type) ? std::array<Tiles, 4>{kHalfTo128, kHalfTo256, kHalfTo512, kHalfTo1024}
                    : std::array<Tiles, 4>{kFloatTo256, kFloatTo512, kFloatTo1024, kFloatTo2048};
  size_t width = 0;
  while (row_bytes > static_cast<int64_t>(64 * size_of(type) << width)) ++width;
  return by_width.at(width);
}

}  // namespace lw::codegen
