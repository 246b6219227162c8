// The forms of the matmul and convolution kernels, and their source.
#pragma once

#include "codegen/tiles.h"

namespace lw::codegen {

// By the files in kernels/gemm.
enum class GemmKind : uint8_t { Gemv, Streaming, Tiled, Persistent };

struct GemmConfig : GemmTile {
  GemmKind kind = GemmKind::Tiled;
  Math math = Math::Fma;
  int row_bytes = 128;     // of K in a stage
  int taps = 1;            // along a window's width that share a load
  int tap_distance = 0;    // in pixels
  int run = 0;             // of K, that a thread of a streaming kernel has in a stage
  int prologue_bytes = 0;  // of the rows that it computes itself

  std::string name() const;
  int threads() const { return kind == GemmKind::Persistent ? 384 : 32 * warps_m * warps_n; }
  bool takes_turns() const { return kind == GemmKind::Persistent && warps_m * warps_n == 4; }
  int parts() const { return rows < 8 ? 8 / rows : 1; }  // of K, in a streaming kernel's warp
  int64_t pass() const { return int64_t{4} * parts() * run * warps_n * stages; }
  int loaded_rows() const { return rows + (taps - 1) * tap_distance; }

  // For a block that takes so many steps through K.
  size_t shared_bytes(int64_t steps) const;
};

// Whether the GEMM's weights go through TF32 tensor cores. They are then rounded once, when they are loaded: a
// convolution's by round_to_tf32, and a matmul's by pack_tf32, since it also serves sizes that are not rounded.
bool has_tf32_weights(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target);

// Every form that can compute the GEMM, by kind. The tiled ones of Math::Split come first, then the others by size.
std::vector<GemmConfig> gemm_configs(const plan::Plan& plan, const plan::Gemm& gemm, const Target& target);

// Its parameters are a kernels::GemmParameters or a kernels::PersistentGemmParameters, and the Args.
Source generate_gemm(const plan::Plan& plan, const plan::Gemm& gemm, const GemmConfig& config, const Target& target);

}  // namespace lw::codegen
