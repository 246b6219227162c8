// Attention in one pass over the keys, with mma.sync or plain FMA, and any pointwise score function.
//
// Quantised weights need their row's total first, so all keys but the first tile's are visited twice.
//
// A warp takes 16 queries. A block's warps divide the queries, or, where there are too few to fill the GPU, the keys.
#pragma once

#include "attention/softmax.cuh"

namespace lw {

template <typename Config, typename Score, typename Args>
class WarpAttention {
  using T = typename Config::Element;
  using Total = RowTotal<Config>;
  static constexpr u32 kQueryWarps = Config::kQueryWarps, kKeyWarps = Config::kKeyWarps;
  static constexpr u32 kThreads = 32 * kQueryWarps * kKeyWarps;
  static constexpr u32 kQueries = 16 * kQueryWarps, kKeys = Config::kWarpKeys * kKeyWarps;
  static constexpr u32 kKeyTiles = Config::kWarpKeys / 8;
  using Softmax = RunningSoftmax<Config, kKeyTiles>;

  // Wide queries and keys pass through shared memory in parts, and each block has one slice of wide values.
  static constexpr u32 kPart = Config::kPartFeatures, kParts = (Config::kFeatures + kPart - 1) / kPart;
  static constexpr u32 kSlice = Config::kSliceFeatures;

  // Rows are padded with zeros to the 32 bytes of a step, and by 16 more that keep eight rows in different banks.
  static constexpr u32 kSteps = (kPart * sizeof(T) + 31) / 32, kValueSteps = (kSlice * sizeof(T) + 31) / 32;
  static constexpr u32 kPitch = 32 * kSteps + 16, kValuePitch = 32 * kValueSteps + 16;
  static constexpr u32 kValueTiles = kValueSteps * 4 / sizeof(T);

  // The score function's loads hide behind the products, where registers allow.
  static constexpr bool kLoadsEarly = kKeyTiles * kValueTiles <= 32;

  // No kernel of a run writes a past or its table, so they come while the kernel before still runs.
  static constexpr bool kLoadsPastEarly =
      Config::kHasPast && !Score::kHasKeyTerm && kParts == 1 && !Config::kHasWeightSteps;
  enum class Keys { All, New, Others };

  // A staged row of results is followed by its largest score and its sum.
  static constexpr u32 kResultPitch = 8 * kValueTiles + 8;

 public:
  LW_DEVICE WarpAttention(const AttentionParameters& p, const Args& args) : p_(p), args_(args) {
    extern __shared__ __align__(16) char memory[];
    queries_ = memory;
    keys_ = queries_ + kQueries * kPitch;
    values_ = keys_ + kKeys * kPitch;
    warp_query_ = threadIdx.x / 32 % kQueryWarps * 16;
    warp_key_ = threadIdx.x / 32 / kQueryWarps * Config::kWarpKeys;
  }

  LW_DEVICE void run() {
    if (p_.pass == AttentionPass::Join) return Total::join_splits(p_);
    // The last queries come first, since under a causal mask they take longest.
    u32 position = blockIdx.x;
    const u32 number = divide(position, p_.query_tiles);
    tile_ = find_tile<kQueries, Config::kIsPacked>(p_, number, p_.query_tiles.value - 1 - position);
    if constexpr (Config::kHasPast) tile_.key_end = KeyRows<Config>::count(p_, tile_.entry);
    if constexpr (kLoadsPastEarly) {
      find_own_keys();
      load_keys<Keys::Others>(tile_.begin, 0);
      load_values<Keys::Others>(tile_.begin);
      prefetch_past(tile_.begin + kKeys);
    }
    wait_for_inputs();
    if (tile_.is_empty() || (p_.pass == AttentionPass::Repair && !needs_repair<kQueries>(p_, tile_)))
      return wait_for_copies<0>();
    if constexpr (kParts == 1) load_queries(0);
    if constexpr (!kLoadsPastEarly) find_own_keys();
    plain_ = tile_.plain_keys(p_, warp_query_, 16);
    LW_FOR(i, 2) rows_[i] = tile_.query(p_, warp_query_ + 8 * i + threadIdx.x % 32 / 4).row(p_);
    typename Score::Watch watch(args_);
    float scores[1][kKeyTiles][4];
    if constexpr (Config::kHasWeightSteps) {
      LW_ROLLED for (u32 first = tile_.begin + kKeys; first < tile_.end; first += kKeys) {
        if constexpr (kParts == 1) load_keys(first, 0), commit_copies();
        softmax_.exponentiate(scores[0], find_scores(scores, first, watch));
        __syncthreads();
      }
    }
    constexpr Keys kMissing = kLoadsPastEarly ? Keys::New : Keys::All;
    if constexpr (kParts == 1) load_keys<kMissing>(tile_.begin, 0);
    load_values<kMissing>(tile_.begin);

    for (u32 first = tile_.begin; first < tile_.end; first += kKeys) {
      const float scale = find_scores(scores, first, watch);
      if constexpr (Config::kHasWeightSteps) {
        if (first == tile_.begin) complete_totals(scores[0], scale);
        softmax_.count_steps(scores[0], scale, p_.steps_in_one, p_.most_steps);
      } else {
        softmax_.exponentiate(scores[0], scale);
        softmax_.rescale(results_);
      }

      wait_for_copies<0>();
      __syncthreads();
      const bool has_more = first + kKeys < tile_.end;
      if (kParts == 1 && has_more) load_keys(first + kKeys, 0);
      mix_values(scores[0]);
      if (has_more) {
        __syncthreads();
        load_values(first + kKeys);
      }
    }
    // The steps are scaled as a total would scale them.
    if constexpr (Config::kHasWeightSteps) LW_FOR(row, 2) softmax_.totals[row] = p_.steps_in_one / (4 * kKeyWarps);
    finish();
  }

 private:
  // Of this warp's keys in the tile from `first`. Gives what they are still to be multiplied by.
  LW_DEVICE float find_scores(float (&scores)[1][kKeyTiles][4], u32 first, typename Score::Watch& watch) const {
    const u32 own = first + warp_key_;
    const bool is_scaled = Score::kScale > 0 && plain_.holds(own, Config::kWarpKeys);
    Score functions[kKeyTiles][4];
    if (kLoadsEarly && !is_scaled) {
      Softmax::visit_scores(own, [&](u32 n, u32 i, u32 row, u32 key) {
        functions[n][i].load(args_, rows_[row], min(key, tile_.end - 1));
      });
    }
    LW_FOR(n, kKeyTiles) LW_FOR(i, 4) scores[0][n][i] = 0;
    multiply_keys(scores, first);
    Softmax::template inspect<Score>(watch, scores[0], tile_, warp_query_, own);
    if (is_scaled) return Score::kScale;
    Softmax::visit_scores(own, [&](u32 n, u32 i, u32 row, u32 key) {
      if (!kLoadsEarly) functions[n][i].load(args_, rows_[row], min(key, tile_.end - 1));
      const float score =
          functions[n][i].template of<false>(args_, watch, rows_[row], min(key, tile_.end - 1), scores[0][n][i]);
      scores[0][n][i] = key < tile_.end ? score : minus_infinity();
    });
    return 1;
  }

  // With the last scores that they lack, and with those of the other warps.
  LW_DEVICE void complete_totals(const typename Softmax::Scores& scores, float scale) {
    typename Softmax::Scores spent;
    LW_FOR(n, kKeyTiles) LW_FOR(i, 4) spent[n][i] = scores[n][i];
    softmax_.exponentiate(spent, scale);
    softmax_.finish();
    if constexpr (kKeyWarps > 1) {
      float* const shares = reinterpret_cast<float*>(values_ + kKeys * kValuePitch);
      const auto share = [&](u32 warp, u32 row) {
        return shares + 2 * (warp * kQueries + warp_query_ + 8 * row + threadIdx.x % 32 / 4);
      };
      LW_FOR(row, 2) {
        if (threadIdx.x % 4 == 0)
          store<false>(share(warp_key_ / Config::kWarpKeys, row), {softmax_.largest[row], softmax_.totals[row]});
      }
      __syncthreads();
      LW_FOR(row, 2) {
        softmax_.totals[row] = 0;
        LW_FOR(warp, kKeyWarps) softmax_.largest[row] = fmaxf(softmax_.largest[row], share(warp, row)[0]);
        LW_FOR(warp, kKeyWarps)
        softmax_.totals[row] += weight_of(share(warp, row)[0], softmax_.largest[row]) * share(warp, row)[1];
      }
    }
  }

  LW_DEVICE void find_own_keys() {
    find_keys<kQueries, kKeys, kThreads, Score>(p_, args_, tile_, reinterpret_cast<u32*>(values_),
                                                [] { __syncthreads(); });
    if (Score::kHasKeyTerm && p_.scans_keys) __syncthreads();
  }

  LW_DEVICE u32 past_end() const { return min(tile_.key_end - p_.past.new_keys, tile_.end); }

  LW_DEVICE void prefetch_past(u32 first) const {
    constexpr u32 kMostKeys = 512;
    LW_ROLLED for (u32 key = first + threadIdx.x; key < min(past_end(), first + kMostKeys); key += kThreads) {
      LW_FOR(line, (Config::kFeatures * sizeof(T) + 127) / 128)
      prefetch_to_l2(key_row<false>(key) + line * 128 / sizeof(T));
      LW_FOR(line, (Config::kValueFeatures * sizeof(T) + 127) / 128)
      prefetch_to_l2(key_row<true>(key) + line * 128 / sizeof(T));
    }
  }

  // row_at(i) is null for a row of zeros.
  template <u32 kRows, u32 kRowPitch, typename RowAt>
  LW_DEVICE void load_rows(char* to, u32 first_feature, u32 features, RowAt row_at) const {
    constexpr u32 kChunks = kRowPitch / 16 - 1, kChunk = 16 / sizeof(T);
    // Unrolled further, the loop would keep more addresses than there are registers.
    constexpr u32 kRounds = (kRows * kChunks + kThreads - 1) / kThreads;
    constexpr u32 kUnrolled = kSlice > 128 || kParts > 1 ? 1 : kRounds > 9 ? 2 : kRounds;
    _Pragma("unroll kUnrolled") for (u32 round = 0; round < kRounds; ++round) {
      const u32 row = (round * kThreads + threadIdx.x) / kChunks, chunk = (round * kThreads + threadIdx.x) % kChunks;
      const T* const from = row_at(row);
      const u32 feature = first_feature + chunk * kChunk;
      const bool is_inside = from != nullptr && feature < features;
      if (kRows * kChunks % kThreads == 0 || row < kRows)
        copy_async(to + row * kRowPitch + 16 * chunk, is_inside ? from + feature : p_.keys.data, is_inside);
    }
  }

  template <bool kIsValue>
  LW_DEVICE const T* key_row(u32 key) const {
    const Query row{tile_.entry, tile_.key_head, key};
    return key < tile_.end ? KeyRows<Config>::template at<kIsValue>(p_, row, tile_.key_end) : nullptr;
  }

  LW_DEVICE void load_queries(u32 part) const {
    load_rows<kQueries, kPitch>(queries_, part * kPart, Config::kFeatures,
                                [&](u32 row) { return tile_.query(p_, row).in<T>(p_.queries); });
  }

  template <bool kIsValue, Keys kWhich>
  LW_DEVICE void load_tile(char* to, u32 first, u32 first_feature) const {
    constexpr u32 kRowPitch = kIsValue ? kValuePitch : kPitch;
    constexpr u32 kFeatures = kIsValue ? Config::kValueFeatures : Config::kFeatures;
    if constexpr (Config::kHasPast) {
      // Finding a key's page takes long, so each lane finds one for its warp.
      constexpr u32 kRows = 32 * kKeys / kThreads, kChunks = kRowPitch / 16 - 1, kChunk = 16 / sizeof(T);
      static_assert(kRows <= 32);
      const u32 lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * kRows, key = first + first_row + lane;
      const bool is_new = key >= past_end() && key < tile_.end;
      const bool is_wanted = lane < kRows && (kWhich == Keys::All || is_new == (kWhich == Keys::New));
      const u32 wanted = __ballot_sync(~0u, is_wanted);
      const u64 own = is_wanted ? u64(key_row<kIsValue>(key)) : 0;
      _Pragma("unroll 4") for (u32 item = lane; wanted != 0 && item < lane + kRows * kChunks; item += 32) {
        const u32 row = item / kChunks, chunk = item % kChunks, feature = first_feature + chunk * kChunk;
        const T* const from = reinterpret_cast<const T*>(__shfl_sync(~0u, own, row));
        const bool is_inside = from != nullptr && feature < kFeatures;
        if (row < kRows && (wanted >> row & 1) != 0)
          copy_async(to + (first_row + row) * kRowPitch + 16 * chunk, is_inside ? from + feature : p_.keys.data,
                     is_inside);
      }
    } else {
      load_rows<kKeys, kRowPitch>(to, first_feature, kFeatures, [&](u32 i) { return key_row<kIsValue>(first + i); });
    }
    commit_copies();
  }

  template <Keys kWhich = Keys::All>
  LW_DEVICE void load_keys(u32 first, u32 part) const {
    load_tile<false, kWhich>(keys_, first, part * kPart);
  }

  LW_DEVICE u32 first_value_feature() const { return kSlice < Config::kValueFeatures ? tile_.slice * kSlice : 0; }

  template <Keys kWhich = Keys::All>
  LW_DEVICE void load_values(u32 first) const {
    load_tile<true, kWhich>(values_, first, first_value_feature());
  }

  LW_DEVICE void multiply_keys(float (&scores)[1][kKeyTiles][4], u32 first) const {
    LW_ROLLED for (u32 part = 0; part < kParts; ++part) {
      if constexpr (kParts > 1) {
        __syncthreads();
        load_queries(part);
        load_keys(first, part);
      }
      wait_for_copies<kParts == 1 ? 1 : 0>();
      __syncthreads();
      // The parts of all steps at once would not fit the registers.
      constexpr u32 kUnrolled = Config::kMath == Math::Split ? 4 : kSteps;
      _Pragma("unroll kUnrolled") for (u32 k = 0; k < kSteps; ++k) {
        multiply_step<T, Config::kMath, false>(
            scores, [&](u32 row, u32 half) { return queries_ + (warp_query_ + row) * kPitch + 32 * k + 16 * half; },
            [&](u32 key, u32 half) { return keys_ + (warp_key_ + key) * kPitch + 32 * k + 16 * half; });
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
    } else {
      LW_FOR(k, kKeyTiles * sizeof(T) / 4) {
        u32 a[4];
        Softmax::pack_weights(a, weights, k);
        if constexpr (kSame<T, float>) {
          LW_FOR(n, kValueTiles) {
            const auto value = [&](u32 i) {
              return bits_as<u32>(value_row(8 * k + lane % 4 * 2 + i)[8 * n + lane / 4]);
            };
            if constexpr (Config::kMath == Math::Split) {
              split_multiply<T>(results_[n], a, value(0), value(1));
            } else {
              warp_multiply<T>(results_[n], a, rounded<T>(value(0)), rounded<T>(value(1)));
            }
          }
        } else {
          LW_FOR(pair, kValueTiles / 2) {
            u32 b[4];
            load_matrices<true>(
                b, reinterpret_cast<const char*>(value_row(16 * k + lane % 16) + 16 * pair + lane / 16 * 8));
            LW_FOR(n, 2) warp_multiply<T>(results_[2 * pair + n], a, b[2 * n], b[2 * n + 1]);
          }
        }
      }
    }
  }

  // Joins the warps' shares through shared memory.
  LW_DEVICE void finish() {
    float* const staged = reinterpret_cast<float*>(queries_);
    softmax_.finish();
    wait_for_copies<0>();
    __syncthreads();
    LW_FOR(row, 2) {
      float* const to = staged + (threadIdx.x / 32 * 16 + 8 * row + threadIdx.x % 32 / 4) * kResultPitch;
      LW_FOR(n, kValueTiles)
      store<false>(to + 8 * n + threadIdx.x % 4 * 2, {results_[n][2 * row], results_[n][2 * row + 1]});
      if (threadIdx.x % 4 == 0) store<false>(to + 8 * kValueTiles, {softmax_.largest[row], softmax_.totals[row]});
    }
    __syncthreads();

    LW_ROLLED for (u32 run = threadIdx.x; run < kQueries * kSlice / 4; run += kThreads) {
      const u32 row = run / (kSlice / 4), place = run % (kSlice / 4) * 4, feature = first_value_feature() + place;
      if (tile_.first_row + row >= tile_.row_end || feature >= Config::kValueFeatures) continue;
      float sums[4];
      const Total total = Total::join(sums, kKeyWarps, place, 8 * kValueTiles,
                                      [&](u32 warp) { return staged + (warp * kQueries + row) * kResultPitch; });
      const Query query = tile_.query(p_, row);
      if (feature == 0) total.note(p_, tile_, query);
      if (p_.splits.value > 1) {
        store<false>(Total::partial(p_, query.row(p_), tile_.split) + feature, sums);
      } else {
        total.store_four(p_, query, feature, sums, tile_.first_key, tile_.key_end);
      }
    }
  }

  const AttentionParameters& p_;
  const Args& args_;
  char *queries_, *keys_, *values_;
  u32 warp_query_, warp_key_;
  AttentionTile tile_;
  KeyRange plain_;
  u32 rows_[2];  // of this lane, as the score function counts them
  Softmax softmax_;
  float results_[kValueTiles][4] = {};
};

}  // namespace lw
