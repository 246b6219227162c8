// The running softmax of a warp's 16 queries, over scores in the layout of a tensor core's sums: lane i holds rows
// i / 4 and i / 4 + 8, and columns 2 * (i % 4) and the next, of each tile of 8 keys.
#pragma once

#include "attention/tile.cuh"

namespace lw {

template <typename Config, u32 kTiles>
struct RunningSoftmax {
  using Scores = float[kTiles][4];

  float largest[2] = {minus_infinity(), minus_infinity()};
  float totals[2] = {};  // of this lane's columns, until `finish`
  float shrink[2];       // for what was summed before the latest keys

  // Calls visit(tile, element, which of the two rows, key).
  template <typename Visit>
  static LW_DEVICE void visit_scores(u32 first_key, Visit visit) {
    LW_FOR(n, kTiles) LW_FOR(i, 4) visit(n, i, i / 2, first_key + 8 * n + threadIdx.x % 4 * 2 + i % 2);
  }

  // A library may have left infinity in a query or a key. It then spoils all of that one's products, so it is enough to
  // look at one for each row, and at one row of the block for all keys.
  template <typename Score>
  static LW_DEVICE void inspect(typename Score::Watch& watch, const Scores& products, const AttentionTile& tile,
                                u32 warp_row, u32 first_key) {
    if constexpr (Score::kInspectsProducts) {
      visit_scores(first_key, [&](u32 n, u32 i, u32 row, u32 key) {
        const bool is_inside = tile.first_row + warp_row + 8 * row + threadIdx.x % 32 / 4 < tile.row_end;
        if (n == 0 && i % 2 == 0 && is_inside && key < tile.end) watch.inspect(products[n][i]);
      });
      if (!__any_sync(~0u, warp_row == 0)) return;
      visit_scores(first_key, [&](u32 n, u32 i, u32 row, u32 key) {
        if (row == 0 && key < tile.end && threadIdx.x % 32 < 4) watch.inspect(products[n][i]);
      });
    }
  }

  // Turns `scale` times the scores into weights, relative to the largest so far.
  LW_DEVICE void exponentiate(Scores& scores, float scale) {
    float bases[2];
    LW_FOR(row, 2) {
      float most[2] = {scores[0][2 * row], scores[0][2 * row + 1]};
      LW_FOR(n, kTiles - 1) LW_FOR(i, 2) most[i] = fmaxf(most[i], scores[n + 1][2 * row + i]);
      most[0] = fmaxf(most[0], most[1]);
      LW_FOR(level, 2) most[0] = fmaxf(most[0], __shfl_xor_sync(~0u, most[0], 1 << level));
      const float before = largest[row];
      largest[row] = fmaxf(before, __fmul_rn(most[0], scale));
      shrink[row] = weight_of(before, largest[row]);
      bases[row] = base_of(largest[row]);
    }
    // One FMA scales a score and takes the base from it, but the base is then rounded, by more the larger it is.
    constexpr float kLargestFusedBase = 256;
    constexpr bool kKeepsDigits = Config::kMath == Math::Fma || Config::kMath == Math::Split;
    if (kKeepsDigits || __any_sync(~0u, fmaxf(fabsf(bases[0]), fabsf(bases[1])) > kLargestFusedBase)) {
      LW_FOR(n, kTiles) LW_FOR(i, 4) scores[n][i] = __fmul_rn(scores[n][i], scale) - bases[i / 2];
      scale = 1, bases[0] = bases[1] = 0;
    }
    scale *= kLog2OfE;
    LW_FOR(row, 2) {
      const float offset = bases[row] * -kLog2OfE;
      float sums[2] = {totals[row] * shrink[row], 0};
      LW_FOR(n, kTiles) LW_FOR(i, 2) {
        float& score = scores[n][2 * row + i];
        score = power_of_two(fmaf(score, scale, offset));
        sums[i] += score;
      }
      totals[row] = sums[0] + sums[1];
    }
  }

  // Turns them into whole steps instead, once `largest` and `totals` are those of whole rows.
  LW_DEVICE void count_steps(Scores& scores, float scale, float steps_in_one, float most) const {
    LW_FOR(row, 2) {
      const float factor = steps_in_one / totals[row];
      LW_FOR(n, kTiles) LW_FOR(i, 2) {
        float& score = scores[n][2 * row + i];
        score = steps_from(fminf(fmaxf(weight_of(__fmul_rn(score, scale), largest[row]) * factor, 0), most), 0);
      }
    }
  }

  template <int kValueTiles>
  LW_DEVICE void rescale(float (&results)[kValueTiles][4]) const {
    LW_FOR(n, kValueTiles) LW_FOR(i, 4) results[n][i] *= shrink[i / 2];
  }

  LW_DEVICE void finish() {
    LW_FOR(row, 2) LW_FOR(level, 2) totals[row] += __shfl_xor_sync(~0u, totals[row], 1 << level);
  }

  // The left operand for step `k` through the keys, of 32 bytes. In float32 a lane holds keys 2i and 2i + 1 where the
  // instruction expects i and i + 4, so the values must be taken in the same order.
  static LW_DEVICE void pack_weights(u32 (&a)[4], const Scores& weights, u32 k) {
    using T = typename Config::Element;
    LW_FOR(i, 4) {
      if constexpr (kSame<T, float>) {
        a[i] = bits_as<u32>(weights[k][i % 2 * 2 + i / 2]);
        if constexpr (Config::kMath != Math::Split) a[i] = rounded<T>(a[i]);
      } else {
        a[i] = narrow_pair<T>(weights[2 * k + i / 2][i % 2 * 2], weights[2 * k + i / 2][i % 2 * 2 + 1]);
      }
    }
  }
};

}  // namespace lw
