// Attention in one pass over the keys, with a running softmax and any pointwise score function.
//
// A warp takes 16 queries. A block's warps divide the queries, or, where there are too few to fill the GPU, the keys.
#pragma once

#include "hardware.cuh"

namespace lw {

template <typename Config, typename Score, typename Args>
class Attention {
  using T = typename Config::Element;
  static constexpr u32 kQueryWarps = Config::kQueryWarps, kKeyWarps = Config::kKeyWarps;
  static constexpr u32 kThreads = 32 * kQueryWarps * kKeyWarps;
  static constexpr u32 kQueries = 16 * kQueryWarps, kKeys = Config::kWarpKeys * kKeyWarps;
  static constexpr u32 kKeyTiles = Config::kWarpKeys / 8;
  static constexpr u32 kFeatures = Config::kFeatures, kValueFeatures = Config::kValueFeatures;

  // Rows are padded with zeros to the 32 bytes of a step, and by 16 more that keep eight rows in different banks.
  static constexpr u32 kSteps = (kFeatures * sizeof(T) + 31) / 32, kValueSteps = (kValueFeatures * sizeof(T) + 31) / 32;
  static constexpr u32 kPitch = 32 * kSteps + 16, kValuePitch = 32 * kValueSteps + 16;
  static constexpr u32 kValueTiles = kValueSteps * 4 / sizeof(T);

  // A staged row of results is followed by its largest score and its sum.
  static constexpr u32 kResultPitch = 8 * kValueTiles + 8;

 public:
  LW_DEVICE Attention(const kernels::AttentionParameters& p, const Args& args) : p_(p), args_(args) {
    extern __shared__ __align__(16) char memory[];
    queries_ = memory;
    keys_ = queries_ + kQueries * kPitch;
    values_ = keys_ + kKeys * kPitch;
    u32 tile = blockIdx.x;
    head_ = matrix_ = divide(tile, p.query_tiles);
    entry_ = divide(head_, p.heads);
    first_query_ = tile * kQueries;
    query_end_ = p.query_count;
    key_end_ = p.key_count;
    if constexpr (Config::kIsPacked) find_sequence(tile);
    warp_query_ = threadIdx.x / 32 % kQueryWarps * 16;
    warp_key_ = threadIdx.x / 32 / kQueryWarps * Config::kWarpKeys;
  }

  LW_DEVICE void run() {
    if (Config::kIsPacked && first_query_ >= query_end_) return;
    wait_for_inputs();
    load_rows<kQueries, kFeatures, kPitch>(queries_, p_.queries, first_query_, query_end_);
    load_keys(first_key_);
    load_values(first_key_);
    for (u32 first = first_key_; first < key_end_; first += kKeys) {
      Score functions[kKeyTiles][4];
      visit_scores(first,
                   [&](u32 n, u32 i, u32 row, u32 key) { functions[n][i].load(args_, row, min(key, key_end_ - 1)); });

      wait_for_copies<1>();
      __syncthreads();
      float scores[1][kKeyTiles][4] = {};
      LW_FOR(k, kSteps) {
        multiply_step<T, Config::kMath, false>(
            scores, [&](u32 row, u32 half) { return queries_ + (warp_query_ + row) * kPitch + 32 * k + 16 * half; },
            [&](u32 key, u32 half) { return keys_ + (warp_key_ + key) * kPitch + 32 * k + 16 * half; });
      }
      visit_scores(first, [&](u32 n, u32 i, u32 row, u32 key) {
        float& score = scores[0][n][i];
        functions[n][i].finish(args_, row, min(key, key_end_ - 1), &score);
        if (key >= key_end_) score = lowest();
      });
      exponentiate(scores[0]);

      wait_for_copies<0>();
      __syncthreads();
      const bool has_more = first + kKeys < key_end_;
      if (has_more) load_keys(first + kKeys);
      mix_values(scores[0]);
      if (has_more) {
        __syncthreads();
        load_values(first + kKeys);
      }
    }
    finish();
  }

 private:
  // Sequence i has the tiles from start / kQueries + i on, which leaves each as many as it needs, and at most one more.
  // The bounds are an input, so no kernel writes them.
  LW_DEVICE void find_sequence(u32 tile) {
    u32 sequence = 0;
    for (u32 first = 1; first < p_.sequences; first += 32) {
      const u32 i = first + threadIdx.x % 32;
      sequence += __popc(__ballot_sync(~0u, i < p_.sequences && p_.bounds[i] / kQueries + i <= tile));
    }
    first_key_ = p_.bounds[sequence];
    query_end_ = key_end_ = p_.bounds[sequence + 1];
    first_query_ = first_key_ + min((tile - first_key_ / kQueries - sequence) * kQueries, key_end_ - first_key_);
  }

  static LW_DEVICE float lowest() { return bits_as<float>(0xFF800000u); }

  // While all of a row's scores are -inf, subtracting their maximum would give NaN.
  static LW_DEVICE float weight_of(float score, float largest) {
    return __expf(score - (largest == lowest() ? 0 : largest));
  }

  LW_DEVICE T* row_of(const kernels::Operand& x, u32 row) const {
    return static_cast<T*>(x.data) + (entry_ * x.strides[0] + head_ * x.strides[1] + row * x.strides[2]);
  }

  template <u32 kRows, u32 kColumns, u32 kRowPitch>
  LW_DEVICE void load_rows(char* tile, const kernels::Operand& x, u32 first, u32 count) const {
    constexpr u32 kChunks = kRowPitch / 16 - 1, kChunk = 16 / sizeof(T);
    LW_FOR(round, (kRows * kChunks + kThreads - 1) / kThreads) {
      const u32 row = (round * kThreads + threadIdx.x) / kChunks, chunk = (round * kThreads + threadIdx.x) % kChunks;
      const bool is_inside = first + row < count && chunk * kChunk < kColumns;
      const T* const from = is_inside ? row_of(x, first + row) + chunk * kChunk : static_cast<T*>(x.data);
      if (kRows * kChunks % kThreads == 0 || row < kRows)
        copy_async(tile + row * kRowPitch + 16 * chunk, from, is_inside);
    }
  }

  LW_DEVICE void load_keys(u32 first) const {
    load_rows<kKeys, kFeatures, kPitch>(keys_, p_.keys, first, key_end_);
    commit_copies();
  }

  LW_DEVICE void load_values(u32 first) const {
    load_rows<kKeys, kValueFeatures, kValuePitch>(values_, p_.values, first, key_end_);
    commit_copies();
  }

  // Calls visit(tile, element, row of the score function, key) for each score that this thread holds.
  template <typename Visit>
  LW_DEVICE void visit_scores(u32 first_key, Visit visit) const {
    LW_FOR(n, kKeyTiles) LW_FOR(i, 4) {
      const u32 query = min(first_query_ + warp_query_ + threadIdx.x % 32 / 4 + i / 2 * 8, query_end_ - 1);
      visit(n, i, matrix_ * p_.query_count + query, first_key + warp_key_ + 8 * n + threadIdx.x % 4 * 2 + i % 2);
    }
  }

  // Turns scores into weights relative to the largest score so far, and rescales what has been summed.
  LW_DEVICE void exponentiate(float (&scores)[kKeyTiles][4]) {
    LW_FOR(row, 2) {
      float largest = largest_[row];
      LW_FOR(n, kKeyTiles) LW_FOR(i, 2) largest = fmaxf(largest, scores[n][2 * row + i]);
      LW_FOR(level, 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1 << level));
      const float shrink = weight_of(largest_[row], largest);
      largest_[row] = largest;
      totals_[row] *= shrink;
      LW_FOR(n, kValueTiles) LW_FOR(i, 2) results_[n][2 * row + i] *= shrink;
      LW_FOR(n, kKeyTiles) LW_FOR(i, 2) {
        scores[n][2 * row + i] = weight_of(scores[n][2 * row + i], largest);
        totals_[row] += scores[n][2 * row + i];
      }
    }
  }

  LW_DEVICE void mix_values(const float (&weights)[kKeyTiles][4]) {
    const u32 lane = threadIdx.x % 32;
    const auto value_row = [&](u32 key) {
      return reinterpret_cast<const T*>(values_ + (warp_key_ + key) * kValuePitch);
    };
    if constexpr (Config::kMath == Math::Fma) {
      LW_FOR(key, 8 * kKeyTiles) {
        float weight[2];
        LW_FOR(row, 2) weight[row] = __shfl_sync(~0u, weights[key / 8][2 * row + key % 2], key % 8 / 2, 4);
        LW_FOR(n, kValueTiles) {
          float pair[2];
          load(pair, value_row(key) + 8 * n + lane % 4 * 2);
          LW_FOR(i, 4) results_[n][i] += weight[i / 2] * pair[i % 2];
        }
      }
    } else if constexpr (kSame<T, float>) {
      // A lane holds keys 2i and 2i + 1 where the instruction expects i and i + 4; reading the values in the same
      // order makes up for it.
      const auto operand = [](float x) {
        return Config::kMath == Math::Split ? bits_as<u32>(x) : rounded<T>(bits_as<u32>(x));
      };
      LW_FOR(k, kKeyTiles) {
        const u32 a[4] = {operand(weights[k][0]), operand(weights[k][2]), operand(weights[k][1]),
                          operand(weights[k][3])};
        LW_FOR(n, kValueTiles) {
          const auto value = [&](u32 i) { return operand(value_row(8 * k + lane % 4 * 2 + i)[8 * n + lane / 4]); };
          if constexpr (Config::kMath == Math::Split) {
            split_multiply<T>(results_[n], a, value(0), value(1));
          } else {
            warp_multiply<T>(results_[n], a, value(0), value(1));
          }
        }
      }
    } else {
      LW_FOR(k, kKeyTiles / 2) {
        u32 a[4];
        LW_FOR(i, 4) {
          const float* const pair = &weights[2 * k + i / 2][i % 2 * 2];
          a[i] = narrow<T>(pair[0]).bits | u32(narrow<T>(pair[1]).bits) << 16;
        }
        LW_FOR(pair, kValueTiles / 2) {
          u32 b[4];
          load_matrices<true>(b,
                              reinterpret_cast<const char*>(value_row(16 * k + lane % 16) + 16 * pair + lane / 16 * 8));
          LW_FOR(n, 2) warp_multiply<T>(results_[2 * pair + n], a, b[2 * n], b[2 * n + 1]);
        }
      }
    }
  }

  // For a row whose weights were NaN and count as zeros: zero, unless a value is not finite. A row that is only masked
  // has had weights of zero all along, and does not come here.
  LW_DEVICE void mix_by_zeros(float (&result)[4], u32 feature) const {
    LW_FOR(i, 4) result[i] = 0;
    _Pragma("unroll 1") for (u32 key = first_key_; key < key_end_; ++key) {
      float values[4];
      load(values, row_of(p_.values, key) + feature);
      LW_FOR(i, 4) result[i] += 0 * values[i];
    }
  }

  // Joins the warps' shares through shared memory.
  LW_DEVICE void finish() {
    float* const staged = reinterpret_cast<float*>(queries_);
    wait_for_copies<0>();
    __syncthreads();
    LW_FOR(row, 2) {
      float* const to = staged + (threadIdx.x / 32 * 16 + 8 * row + threadIdx.x % 32 / 4) * kResultPitch;
      LW_FOR(level, 2) totals_[row] += __shfl_xor_sync(~0u, totals_[row], 1 << level);
      LW_FOR(n, kValueTiles)
      store<false>(to + 8 * n + threadIdx.x % 4 * 2, {results_[n][2 * row], results_[n][2 * row + 1]});
      if (threadIdx.x % 4 == 0) store<false>(to + 8 * kValueTiles, {largest_[row], totals_[row]});
    }
    __syncthreads();

    for (u32 run = threadIdx.x; run < kQueries * kValueFeatures / 4; run += kThreads) {
      const u32 query = run / (kValueFeatures / 4), feature = run % (kValueFeatures / 4) * 4;
      if (first_query_ + query >= query_end_) break;
      const auto share = [&](u32 warp) { return staged + (warp * kQueries + query) * kResultPitch; };
      float largest = lowest(), total = 0, result[4] = {};
      LW_FOR(warp, kKeyWarps) largest = fmaxf(largest, share(warp)[8 * kValueTiles]);
      LW_FOR(warp, kKeyWarps) {
        const float weight = weight_of(share(warp)[8 * kValueTiles], largest);
        float part[4];
        load(part, share(warp) + feature);
        total += weight * share(warp)[8 * kValueTiles + 1];
        LW_FOR(i, 4) result[i] += weight * part[i];
      }
      const bool is_zeroed = (Config::kZeroMaskedRows && largest == lowest()) ||
                             (Config::kZeroNanRows && !(total > 0)) || p_.key_count == 0;
      if ((Config::kZeroMaskedRows || Config::kZeroNanRows) && is_zeroed && total != 0) mix_by_zeros(result, feature);
      LW_FOR(i, 4) result[i] = is_zeroed ? result[i] : __fdividef(result[i], total);
      store<false>(row_of(p_.output, first_query_ + query) + feature, result);
    }
  }

  const kernels::AttentionParameters& p_;
  const Args& args_;
  char *queries_, *keys_, *values_;
  u32 matrix_, entry_, head_, first_query_, warp_query_, warp_key_;
  u32 query_end_, first_key_ = 0, key_end_;
  float largest_[2] = {lowest(), lowest()};
  float totals_[2] = {};
  float results_[kValueTiles][4] = {};
};

}  // namespace lw
