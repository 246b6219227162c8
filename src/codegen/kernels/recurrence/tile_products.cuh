// A block's weights times the states of its sequences, all in shared memory, as in Math::Split.
#pragma once

#include "block.cuh"
#include "hardware.cuh"

namespace lw {

// A warp takes a tile of 16 rows by 16 sequences. Where warps are left over, they share K.
class TileProducts {
  static constexpr i32 kSide = 16, kPitch = kSide + 4;

 public:
  // `sums` has room for a tile for each warp, and for all the tiles. Sequences come in eights.
  LW_DEVICE TileProducts(float* sums, i32 rows, i32 sequences, const Block& block)
      : sums_(sums),
        rows_(rows),
        sequences_(sequences),
        warps_(block.threads / 32),
        tiles_m_((rows + kSide - 1) / kSide),
        tiles_(tiles_m_ * ((sequences + kSide - 1) / kSide)),
        slices_(max(warps_ / tiles_, 1)) {}

  // Both are filled with zeros to a multiple of 16. A lane takes four neighbours of K, in both operands. kRounds
  // leaves out what TF32 drops.
  template <bool kRounds>
  LW_DEVICE void multiply(const float* weights, const float* states, i32 width, i32 pitch) const {
    const i32 line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    for (i32 item = threadIdx.x / 32; item < tiles_ * slices_; item += warps_) {
      const i32 row = item % tiles_m_ * kSide + line, first = item % tiles_ / tiles_m_ * kSide;
      const bool has_both = first + 8 < sequences_;
      float large[2][4] = {}, small[2][2][4] = {};
      for (i32 k = item / tiles_ * 16; k < width; k += slices_ * 16) {
        Parts w[2];
        LW_FOR(i, 2) w[i] = parts_of(weights + min(row + 8 * i32(i), rows_ - 1) * pitch + k + 4 * quarter);
        LW_FOR(n, 2) {
          if (n == 1 && !has_both) break;
          const Parts h = parts_of(states + (first + 8 * n + line) * pitch + k + 4 * quarter);
          // Tensor cores truncate their sums.
          float own[4] = {};
          LW_FOR(half, 2) {
            const u32 i = 2 * half, j = i + 1;
            const u32 high[4] = {w[0].high[i], w[1].high[i], w[0].high[j], w[1].high[j]};
            warp_multiply<float>(own, high, h.high[i], h.high[j]);
            if constexpr (kRounds) continue;
            warp_multiply<float>(small[n][0], high, h.low[i], h.low[j]);
            warp_multiply<float>(small[n][1], {w[0].low[i], w[1].low[i], w[0].low[j], w[1].low[j]}, h.high[i],
                                 h.high[j]);
          }
          LW_FOR(i, 4) large[n][i] += own[i];
        }
      }
      LW_FOR(n, 2) LW_FOR(i, 4) {
        // What an infinity leaves is NaN.
        const float rest = small[n][0][i] + small[n][1][i];
        sums_[(item * kSide + 8 * n + 2 * quarter + i % 2) * kPitch + line + i / 2 * 8] =
            large[n][i] + (rest - rest == 0 ? rest : 0);
      }
    }
    __syncthreads();
  }

  LW_DEVICE float at(i32 row, i32 sequence) const {
    const i32 tile = sequence / kSide * tiles_m_ + row / kSide;
    const float* const first = sums_ + (tile * kSide + sequence % kSide) * kPitch + row % kSide;
    float total = 0;
    for (i32 slice = 0; slice < slices_; ++slice) total += first[slice * tiles_ * kSide * kPitch];
    return total;
  }

 private:
  struct Parts {
    u32 high[4], low[4];
  };

  static LW_DEVICE Parts parts_of(const float* four) {
    float x[4];
    load(x, four);
    Parts parts;
    LW_FOR(i, 4) {
      parts.high[i] = rounded<float>(bits_as<u32>(x[i]));
      parts.low[i] = bits_as<u32>(x[i] - bits_as<float>(parts.high[i]));
    }
    return parts;
  }

  float* const sums_;
  const i32 rows_, sequences_, warps_, tiles_m_, tiles_, slices_;
};

}  // namespace lw
