// Which queries and keys a tile of attention has, and where its results go. Both kernels share it.
//
// Keys that the mask hides from all of a tile are skipped. If the mask only lowers their scores to a finite floor,
// they still count in a row that sees nothing higher. So a tile first makes sure that each row sees a plain key. Where
// even a plain key's score might be low, such a row is flagged instead, and a second launch repairs its tile.
#pragma once

#include "hardware.cuh"

namespace lw {

using kernels::AttentionParameters;
using kernels::AttentionPass;
using kernels::KeySkipping;

LW_DEVICE float minus_infinity() { return bits_as<float>(0xFF800000u); }

constexpr float kLog2OfE = 1.4426950408889634f;

// While all of a row's scores are -inf, subtracting their maximum would give NaN.
LW_DEVICE float base_of(float largest) { return largest == minus_infinity() ? 0 : largest; }
LW_DEVICE float weight_of(float score, float largest) { return power_of_two((score - base_of(largest)) * kLog2OfE); }

struct Query {
  u32 entry, head, token;

  // As the score function and the scratch count rows.
  LW_DEVICE u32 row(const AttentionParameters& p) const {
    return (entry * p.head_count + head) * p.query_count + token;
  }

  template <typename T>
  LW_DEVICE T* in(const kernels::Operand& x) const {
    return static_cast<T*>(x.data) + (entry * x.strides[0] + head * x.strides[1] + token * x.strides[2]);
  }
};

// A batch entry's keys and values: those of its past, in pages, and then those of the operands.
template <typename Config>
struct KeyRows {
  using T = typename Config::Element;

  static LW_DEVICE u32 count(const AttentionParameters& p, u32 entry) {
    if constexpr (Config::kHasPast) return u32(p.past.tables[entry * p.past.table_width]) + p.past.new_keys;
    return p.key_count;
  }

  // `end` is that count.
  template <bool kIsValue>
  static LW_DEVICE const T* at(const AttentionParameters& p, Query key, u32 end) {
    if constexpr (Config::kHasPast) {
      const u32 earlier = end - p.past.new_keys;
      if (key.token < earlier) {
        const kernels::PastParameters::Place& place = kIsValue ? p.past.values : p.past.keys;
        const u32 page = divide(key.token, p.past.page_tokens);
        return reinterpret_cast<const T*>(p.past.tables[key.entry * p.past.table_width + 1 + page]) +
               (key.token * p.past.entry + place.offset + key.head * place.pitch);
      }
      key.token -= earlier;
    }
    return key.in<T>(kIsValue ? p.values : p.keys);
  }
};

LW_DEVICE u32 clamp_key(u32 token, i32 distance, u32 least, u32 most) {
  return u32(op_max<i64>(op_min<i64>(i64(token) + distance, most), least));
}

struct KeyRange {
  u32 begin, end;

  LW_DEVICE bool holds(u32 first, u32 count) const { return first >= begin && first + count <= end; }
};

// A tile's rows are queries. Where heads are joined, each token has a row for each head that shares the keys.
struct AttentionTile {
  u32 entry, head, key_head;
  u32 first_row, row_end;
  u32 first_key, key_end;  // of the sequence
  u32 begin, end;          // of the keys that this tile visits
  u32 split, slice;        // of the keys, and of the values' features
  u32 has_plain_keys;      // the mask's term for single keys changes no score from `begin` to `end`
  u32 is_banded;           // it has plain keys, and may skip what lies outside the band
  u32 has_skipped;

  LW_DEVICE bool is_empty() const { return first_row >= row_end; }

  // Rows past the end repeat the last one.
  LW_DEVICE Query query(const AttentionParameters& p, u32 row) const {
    row = min(first_row + row, row_end - 1);
    const u32 token = divide(row, p.joined_heads);
    return {entry, head + row, token};
  }

  // Those whose scores the mask changes in none of these rows.
  LW_DEVICE KeyRange plain_keys(const AttentionParameters& p, u32 row, u32 rows) const {
    if (!has_plain_keys) return {};
    const u32 first = clamp_key(query(p, row + rows - 1).token, p.band_first, begin, end);
    return {first, clamp_key(query(p, row).token + 1, p.band_last, first, end)};
  }
};

// A whole warp calls it. `position` counts the tiles along the rows, and `number` all else.
template <u32 kRows, bool kIsPacked>
LW_DEVICE AttentionTile find_tile(const AttentionParameters& p, u32 number, u32 position) {
  AttentionTile tile;
  tile.slice = number;
  tile.split = divide(tile.slice, p.slices);
  tile.head = divide(tile.split, p.splits);
  tile.entry = divide(tile.head, p.heads);
  u32 head = tile.head *= p.joined_heads.value;
  tile.key_head = divide(head, p.sharing_heads);

  const u32 joined = p.joined_heads.value;
  tile.first_row = position * kRows, tile.row_end = p.query_count * joined;
  tile.first_key = 0, tile.key_end = p.key_count;
  if constexpr (kIsPacked) {
    // Sequence i has the tiles from its first row / kRows + i on, which leaves each as many as it needs, and at most
    // one more. The bounds are an input, so no kernel writes them.
    u32 sequence = 0;
    for (u32 first = 1; first < p.sequences; first += 32) {
      const u32 i = first + threadIdx.x % 32;
      sequence += __popc(__ballot_sync(~0u, i < p.sequences && p.bounds[i] * joined / kRows + i <= position));
    }
    tile.first_key = p.bounds[sequence], tile.key_end = p.bounds[sequence + 1];
    const u32 start = tile.first_key * joined;
    tile.row_end = tile.key_end * joined;
    tile.first_row = start + min((position - start / kRows - sequence) * kRows, tile.row_end - start);
  }
  return tile;
}

// Whether a row of the tile was flagged. A whole warp calls it.
template <u32 kRows>
LW_DEVICE bool needs_repair(const AttentionParameters& p, const AttentionTile& tile) {
  bool is_flagged = false;
  for (u32 row = threadIdx.x % 32; row < kRows; row += 32)
    is_flagged |= static_cast<const u8*>(p.scratch)[tile.query(p, row).row(p)] != 0;
  return __any_sync(~0u, is_flagged);
}

// Narrows the tile's keys to its share of the band, and to those that padding leaves. kThreads threads call it, and
// `sync` waits for them all. `exchange` is three words of shared memory for each of their warps.
template <u32 kRows, u32 kKeys, u32 kThreads, typename Score, typename Args, typename Sync>
LW_DEVICE void find_keys(const AttentionParameters& p, const Args& args, AttentionTile& tile, u32* exchange,
                         Sync sync) {
  bool skips = p.skipping != KeySkipping::Never && p.pass != AttentionPass::Repair;
  u32 begin = tile.first_key, end = tile.key_end;
  if (skips) {
    begin = clamp_key(tile.query(p, 0).token, p.band_first, begin, end);
    end = clamp_key(tile.query(p, kRows - 1).token + 1, p.band_last, begin, end);
  }
  if (p.splits.value > 1) {
    const u32 share = ((end - begin + kKeys - 1) / kKeys + p.splits.value - 1) / p.splits.value * kKeys;
    begin = min(begin + tile.split * share, end);
    end = min(begin + share, end);
  }
  tile.has_plain_keys = !Score::kHasKeyTerm;
  if (Score::kHasKeyTerm && p.scans_keys) {
    const u32 row = tile.query(p, 0).row(p), thread = threadIdx.x % kThreads;
    u32 first = end, last = begin, plain = 0;
    _Pragma("unroll 8") for (u32 key = begin + thread; key < end; key += kThreads) {
      Score score;
      score.load(args, row, key);
      const i32 state = score.key_state(args);
      if (state != kernels::kHiddenKey) first = min(first, key), last = key + 1;
      plain += state == kernels::kPlainKey;
    }
    LW_FOR(level, 5) {
      first = min(first, __shfl_xor_sync(~0u, first, 1 << level));
      last = max(last, __shfl_xor_sync(~0u, last, 1 << level));
      plain += __shfl_xor_sync(~0u, plain, 1 << level);
    }
    sync();
    if (thread % 32 < 3)
      exchange[thread / 32 * 3 + thread % 32] = thread % 32 == 0 ? first : thread % 32 == 1 ? last : plain;
    sync();
    plain = 0;
    LW_FOR(warp, kThreads / 32) {
      first = min(first, exchange[3 * warp]), last = max(last, exchange[3 * warp + 1]);
      plain += exchange[3 * warp + 2];
    }
    if (skips) begin = min(first, last), end = last;
    tile.has_plain_keys = plain == end - begin;
  }
  if (p.skipping == KeySkipping::IfEachRowSees) {
    const bool each_row_sees = tile.has_plain_keys && begin < end &&
                               i64(tile.query(p, 0).token) + p.band_last >= begin &&
                               i64(tile.query(p, kRows - 1).token) + p.band_first < end;
    if (!each_row_sees) {
      begin = tile.first_key, end = tile.key_end;
      tile.has_plain_keys = !Score::kHasKeyTerm;
      skips = false;
    }
  }
  tile.begin = begin, tile.end = end;
  tile.is_banded = skips && tile.has_plain_keys;
  tile.has_skipped = tile.is_banded || end - begin != tile.key_end - tile.first_key;
}

// What is known of a row once all its keys have been visited.
template <typename Config>
struct RowTotal {
  using T = typename Config::Element;
  static constexpr u32 kPartialPitch = Config::kValueFeatures + 4;  // the features, the largest score and the sum

  float largest, total;

  LW_DEVICE bool is_zeroed(const AttentionParameters& p) const {
    return (Config::kZeroMaskedRows && largest == minus_infinity()) || (Config::kZeroNanRows && !(total > 0)) ||
           p.key_count == 0;
  }

  LW_DEVICE float factor(const AttentionParameters& p) const { return is_zeroed(p) ? 1 : __fdividef(1, total); }

  // Its weights were NaN, and count as zeros. A row that is only masked has had weights of zero all along.
  LW_DEVICE bool needs_mixing_again(const AttentionParameters& p) const {
    return (Config::kZeroMaskedRows || Config::kZeroNanRows) && is_zeroed(p) && total != 0;
  }

  // Four features of such a row: zero, unless a value is not finite.
  static LW_DEVICE void mix_by_zeros(const AttentionParameters& p, Query query, u32 feature, u32 key, u32 end) {
    float result[4] = {};
    u32 head = query.head;
    const u32 key_head = divide(head, p.sharing_heads);
    LW_ROLLED for (; key < end; ++key) {
      float values[4];
      load(values, KeyRows<Config>::template at<true>(p, {query.entry, key_head, key}, end) + feature);
      LW_FOR(i, 4) result[i] += 0 * values[i];
    }
    store<false>(query.in<T>(p.output) + feature, result);
  }

  LW_DEVICE void store_four(const AttentionParameters& p, Query query, u32 feature, float (&sums)[4], u32 first_key,
                            u32 key_end) const {
    if (needs_mixing_again(p)) return mix_by_zeros(p, query, feature, first_key, key_end);
    LW_FOR(i, 4) sums[i] *= factor(p);
    store<false>(query.in<T>(p.output) + feature, sums);
  }

  static LW_DEVICE float* partial(const AttentionParameters& p, u32 row, u32 split) {
    return static_cast<float*>(p.scratch) + (row * p.splits.value + split) * kPartialPitch;
  }

  // One thread calls it for each row.
  LW_DEVICE void note(const AttentionParameters& p, const AttentionTile& tile, Query query) const {
    constexpr float kBeyondFloat32 = 104;  // exp(-104) is 0
    if (p.splits.value > 1) {
      store<false>(partial(p, query.row(p), tile.split) + Config::kValueFeatures, {largest, total});
    } else if (p.pass == AttentionPass::Flag) {
      static_cast<u8*>(p.scratch)[query.row(p)] = tile.has_skipped && !(largest > p.floor + kBeyondFloat32);
    }
  }

  // Adds up `count` shares of a row, each four sums at share(i) + feature, and its totals at share(i) + totals.
  template <typename Share>
  static LW_DEVICE RowTotal join(float (&sums)[4], u32 count, u32 feature, u32 totals, Share share) {
    RowTotal row{minus_infinity(), 0};
    LW_FOR(i, 4) sums[i] = 0;
    _Pragma("unroll 8") for (u32 i = 0; i < count; ++i) row.largest = fmaxf(row.largest, share(i)[totals]);
    _Pragma("unroll 8") for (u32 i = 0; i < count; ++i) {
      const float weight = weight_of(share(i)[totals], row.largest);
      float part[4];
      load(part, share(i) + feature);
      row.total += weight * share(i)[totals + 1];
      LW_FOR(j, 4) sums[j] += weight * part[j];
    }
    return row;
  }

  // The launch that follows one whose blocks shared the keys. A thread takes four features.
  static LW_DEVICE void join_splits(const AttentionParameters& p) {
    constexpr u32 kRuns = Config::kValueFeatures / 4;
    const u32 item = blockIdx.x * blockDim.x + threadIdx.x, row = item / kRuns, feature = item % kRuns * 4;
    wait_for_inputs();
    if (row >= p.rows) return;
    float sums[4];
    const Query query{row / p.query_count / p.head_count, row / p.query_count % p.head_count, row % p.query_count};
    join(sums, p.splits.value, feature, Config::kValueFeatures, [&](u32 split) {
      return partial(p, row, split);
    }).store_four(p, query, feature, sums, 0, KeyRows<Config>::count(p, query.entry));
  }
};

}  // namespace lw
