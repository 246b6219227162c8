// The forms of the attention kernels, and their source.
#pragma once

#include "codegen/tiles.h"

namespace lw::codegen {

// Math::Warpgroup stands for kernels/attention/warpgroup_attention.cuh, and the others for warp_attention.cuh.
struct AttentionConfig : AttentionTile {
  Math math = Math::Fma;
  int part_features = 0;   // of queries and keys that shared memory holds at a time
  int slice_features = 0;  // of values that a tile has
  int slab_bytes = 0;      // of the rows that TMA loads, for queries and keys
  int value_slab_bytes = 0;
  size_t shared_bytes = 0;

  std::string name() const;
  int threads() const { return 32 * query_warps * key_warps + (math == Math::Warpgroup ? 128 : 0); }
  int queries() const { return 16 * query_warps; }
  int keys() const { return key_warps * warp_keys; }
};

// Those of Math::Split come first and those of Math::Warpgroup last, each in the order of their table.
std::vector<AttentionConfig> attention_configs(const plan::Plan& plan, const plan::Attention& attention,
                                               const Target& target);

// Its parameters are a kernels::AttentionParameters or a kernels::WarpgroupAttentionParameters, and the Args.
Source generate_attention(const plan::Plan& plan, const plan::Attention& attention, const AttentionConfig& config);

}  // namespace lw::codegen
