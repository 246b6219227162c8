// The tiles of the GEMM and attention kernels, for each architecture.
#pragma once

#include <span>

#include "codegen/source.h"

namespace lw::codegen {

struct GemmTile {
  int rows = 0;
  int columns = 0;
  int warps_m = 1;
  int warps_n = 1;
  int stages = 2;
  int blocks = 1;  // that are meant to share a multiprocessor; registers are limited to that
};

struct AttentionTile {
  int query_warps = 1;  // of 16 queries each
  int key_warps = 1;
  int warp_keys = 32;
};

// Each list goes from small tiles to large ones.
struct TileTable {
  int level = 0;              // the oldest architecture that it serves
  size_t shared_bytes = 0;    // of a multiprocessor
  size_t reserved_bytes = 0;  // of those, for each block
  std::span<const GemmTile> gemm;
  std::span<const AttentionTile> attention;
};

std::span<const TileTable> tile_tables();
const TileTable& tiles_for(const Target& target);

// What a card of this architecture offers, or the nearest older one.
Target target_of(int architecture);

// For few queries over a past, which comes into shared memory ahead, if two such blocks fit a multiprocessor.
constexpr AttentionTile kTileForAPast{1, 8, 32};

// For every card. A tile's warps share K, and its stages are the most that registers allow.
std::span<const GemmTile> streaming_gemm_tiles();

// The rest use wgmma, on sm_90a. Blocks of the first split K, for small GEMMs.
std::span<const GemmTile> warpgroup_gemm_tiles();

// A tile of one warpgroup means that two take turns. Stages take what shared memory there is. Where K is short, the
// epilogue takes longest, and a second block hides its latency.
std::span<const GemmTile> persistent_gemm_tiles();

// For rows of so many bytes, the wider of keys and values. The last suits most sizes.
std::span<const AttentionTile> warpgroup_attention_tiles(DType type, int64_t row_bytes);

}  // namespace lw::codegen
