// The forms of the matmul, convolution and attention kernels, and their source.
#pragma once

#include "codegen/source.h"

namespace lw::codegen {

// As in kernels/hardware.cuh.
enum class Math : uint8_t { Fma, Split, Warp, Warpgroup };

constexpr bool rounds_float32(Math math) { return math == Math::Warp || math == Math::Warpgroup; }

struct GemmConfig {
  bool is_gemv = false;  // kernels/gemm/gemv.cuh rather than tiled_gemm.cuh
  Math math = Math::Fma;
  int rows = 0;
  int columns = 0;
  int warps_m = 1;
  int warps_n = 1;
  int stages = 2;

  std::string name() const;
  int threads() const { return 32 * warps_m * warps_n; }
  // For a block that takes `steps` steps of 128 bytes through K.
  size_t shared_bytes(int64_t steps) const;
};

// Whether the GEMM's weights go through TF32 tensor cores. They are then rounded once, when they are loaded: a
// convolution's by round_to_tf32, and a matmul's by pack_tf32, since it also serves sizes that are not rounded.
bool has_tf32_weights(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target);

// Every form that can compute the GEMM: GEMVs first, then those of Math::Split, then by the size of the tile.
std::vector<GemmConfig> gemm_configs(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target);

// Its parameters are a kernels::GemmParameters and the Args.
Source generate_gemm(const plan::Plan& plan, const plan::Gemm& gemm, const GemmConfig& config, const Target& target);

struct AttentionConfig {
  int query_warps = 1;
  int key_warps = 1;
  int warp_keys = 32;
  size_t shared_bytes = 0;
  Math math = Math::Fma;

  std::string name() const;
  int threads() const { return 32 * query_warps * key_warps; }
  int queries() const { return 16 * query_warps; }
};

// Those of Math::Split first, then by the number of queries in a block.
std::vector<AttentionConfig> attention_configs(const plan::Plan& plan, const plan::Attention& attention,
                                               const Target& target);

// Its parameters are a kernels::AttentionParameters and the Args.
Source generate_attention(const plan::Plan& plan, const plan::Attention& attention, const AttentionConfig& config);

// Its parameter is a TuningArgs of kernels/tuning.cuh, and `type` a float of 16 or 32 bits.
std::string generate_tuning_tasks(DType type);

}  // namespace lw::codegen
