// Attention on sm_90a, with any pointwise score function. A block stays on its multiprocessor and takes tile after
// tile.
//
// One warpgroup finds each tile's keys and loads them. The others have 64 queries each, and take turns at the tensor
// cores. Each starts the next keys' scores together with the last keys' values, and does its softmax meanwhile.
#pragma once

#include "attention/softmax.cuh"
#include "hopper.cuh"

namespace lw {

template <typename Config, typename Score, typename Args>
class WarpgroupAttention {
  using T = typename Config::Element;
  using Watch = typename Score::Watch;
  using Total = RowTotal<Config>;
  static constexpr u32 kGroups = Config::kQueryWarps / 4, kQueries = 64 * kGroups, kKeys = Config::kWarpKeys;
  static constexpr u32 kSlice = Config::kSliceFeatures, kStages = 2;
  using Softmax = RunningSoftmax<Config, kKeys / 8>;

  // A tile lies in slabs, each with so many bytes of every row.
  static constexpr u32 kSlab = Config::kSlabBytes, kSlabs = (Config::kFeatures * sizeof(T) + kSlab - 1) / kSlab;
  static constexpr u32 kSteps = (Config::kFeatures * sizeof(T) + 31) / 32, kValueSteps = kKeys * sizeof(T) / 32;

  // wgmma transposes only 16-bit operands, so float32 values are transposed on their way in, by hand.
  static constexpr bool kTransposes = kSame<T, float>;
  static constexpr u32 kValueSlab = Config::kValueSlabBytes;

  static constexpr u32 kQueryBytes = kQueries * kSlabs * kSlab, kKeyBytes = kKeys * kSlabs * kSlab;
  static constexpr u32 kValueBytes = kKeys * kSlice * sizeof(T);

  // Warpgroups trade only the registers that they start with. One that asks for more waits for ever.
  static constexpr u32 kAllRegisters = 512 / (kGroups + 1) / 8 * 8 * (kGroups + 1);
  static constexpr u32 kLoaderRegisters = kTransposes ? (kKeys * kSlice > 96 * 64 ? 120 : 104) : kGroups == 2 ? 40 : 32;
  static constexpr u32 kRegisters = (kAllRegisters - kLoaderRegisters) / kGroups / 8 * 8;

  // A buffer's two barriers.
  struct Pipe {
    Barrier filled, emptied;
  };

  struct Notes {
    u64 barriers[2 + 4 * kStages];
    AttentionTile tiles[2];  // one for each lap of the queries; an empty one ends the work
    u32 exchange[12];
  };

 public:
  LW_DEVICE WarpgroupAttention(const kernels::WarpgroupAttentionParameters& p, const Args& args)
      : maps_(p), p_(p.attention), args_(args), shared_(aligned_shared_memory()) {}

  LW_DEVICE void run() {
    if (p_.pass == AttentionPass::Join) return Total::join_splits(p_);
    if (threadIdx.x == 0) {
      prefetch_map(maps_.queries);
      prefetch_map(maps_.keys);
      if (!kTransposes) prefetch_map(maps_.values);
      LW_FOR(i, 1 + 2 * kStages) {
        pipe(i).filled.initialise(kTransposes && i > kStages ? kWarpgroup : 1);
        pipe(i).emptied.initialise(4 * kGroups);
      }
      publish_barriers();
    }
    __syncthreads();
    wait_for_inputs();
    if (const u32 group = warpgroup_number(); group == kGroups) {
      if constexpr (kGroups > 1) give_up_registers<kLoaderRegisters>();
      produce();
    } else {
      if constexpr (kGroups > 1) take_registers<kRegisters>();
      consume(group);
    }
  }

 private:
  LW_DEVICE u32 queries_at() const { return shared_address(shared_); }
  LW_DEVICE u32 keys_at(u32 stage) const { return queries_at() + kQueryBytes + stage * kKeyBytes; }
  LW_DEVICE u32 values_at(u32 stage) const { return keys_at(kStages) + stage * kValueBytes; }
  LW_DEVICE Notes& notes() const { return *reinterpret_cast<Notes*>(shared_ + (values_at(kStages) - queries_at())); }

  LW_DEVICE Pipe pipe(u32 i) const {
    return {Barrier{values_at(kStages)}[2 * i], Barrier{values_at(kStages)}[2 * i + 1]};
  }
  LW_DEVICE Pipe query_pipe() const { return pipe(0); }
  LW_DEVICE Pipe key_pipe(u32 stage) const { return pipe(1 + stage); }
  LW_DEVICE Pipe value_pipe(u32 stage) const { return pipe(1 + kStages + stage); }

  LW_DEVICE void produce() {
    const bool is_leader = threadIdx.x % kWarpgroup == 0;
    u32 lap = 0;
    Ring<kStages> keys, values;
    // Under a causal mask a block takes a long tile and then the short one that mirrors it.
    for (u32 turn = blockIdx.x * 2; turn / 2 < maps_.units;
         turn += turn % 2 < maps_.mirrors ? 1 : 2 * gridDim.x - turn % 2) {
      u32 position = turn / 2;
      const u32 number = divide(position, maps_.units_in_a_head), mirrored = p_.query_tiles.value - 1 - position;
      if (turn % 2 == 1 && position == mirrored) continue;
      AttentionTile tile = find_tile<kQueries, Config::kIsPacked>(p_, number, turn % 2 == 1 ? position : mirrored);
      if (tile.is_empty() || (p_.pass == AttentionPass::Repair && !needs_repair<kQueries>(p_, tile))) continue;
      find_keys<kQueries, kKeys, kWarpgroup, Score>(p_, args_, tile, notes().exchange,
                                                    [] { named_wait(1 + kGroups, kWarpgroup); });
      if (is_leader) {
        load_keys(tile, tile.begin, keys);
        query_pipe().emptied.wait(lap ^ 1);
        notes().tiles[lap] = tile;
        lap ^= 1;
        load_slabs<kSlab, kSlabs, kQueries>(queries_at(), maps_.queries, query_pipe().filled,
                                            corner(p_.queries, tile.entry, tile.head, tile.first_row));
      }
      u32 first = tile.begin;
      do {
        if (is_leader && first + kKeys < tile.end) load_keys(tile, first + kKeys, keys);
        if constexpr (kTransposes) {
          __syncwarp();
          transpose_values(tile, first, values);
        } else if (is_leader) {
          load_values(tile, first, values);
        }
      } while ((first += kKeys) < tile.end);
      __syncwarp();
    }
    if (!is_leader) return;
    query_pipe().emptied.wait(lap ^ 1);
    notes().tiles[lap].row_end = 0;
    query_pipe().filled.arrive();
  }

  // An axis with a stride of 0 has one entry in the map.
  static LW_DEVICE Coordinates corner(const kernels::Operand& x, u32 entry, u32 head, u32 row) {
    return {0, i32(row), i32(x.strides[1] != 0 ? head : 0), i32(x.strides[0] != 0 ? entry : 0)};
  }

  template <u32 kBytes, u32 kCount, u32 kRows>
  static LW_DEVICE void load_slabs(u32 to, const TensorMap& map, Barrier filled, Coordinates at) {
    filled.arrive_expecting(kCount * kRows * kBytes);
    LW_FOR(slab, kCount) {
      load_box(to + slab * kRows * kBytes, map, at, filled);
      at.x += kBytes / sizeof(T);
    }
  }

  LW_DEVICE void load_keys(const AttentionTile& tile, u32 first, Ring<kStages>& ring) const {
    key_pipe(ring.stage).emptied.wait(ring.lap ^ 1);
    load_slabs<kSlab, kSlabs, kKeys>(keys_at(ring.stage), maps_.keys, key_pipe(ring.stage).filled,
                                     corner(p_.keys, tile.entry, tile.key_head, first));
    ring.advance();
  }

  LW_DEVICE void load_values(const AttentionTile& tile, u32 first, Ring<kStages>& ring) const {
    Coordinates at = corner(p_.values, tile.entry, tile.key_head, first);
    at.x = tile.slice * kSlice;
    if constexpr (Config::kIsPacked) {
      // A weight of zero would not keep out another request's NaN. This map has the kKeys rows before token `w`.
      at.w = min(first + kKeys, tile.end);
      at.y = first + kKeys - at.w;
    }
    value_pipe(ring.stage).emptied.wait(ring.lap ^ 1);
    load_slabs<kValueSlab, kSlice * sizeof(T) / kValueSlab, kKeys>(values_at(ring.stage), maps_.values,
                                                                   value_pipe(ring.stage).filled, at);
    ring.advance();
  }

  // A thread takes four features of four keys at a time: the even or the odd ones of eight, as pack_weights needs.
  LW_DEVICE void transpose_values(const AttentionTile& tile, u32 first, Ring<kStages>& ring) const {
    constexpr u32 kChunks = kValueSlab / 16, kItems = kKeys * kSlice / 16;
    constexpr u32 kRounds = (kItems + kWarpgroup - 1) / kWarpgroup;
    const auto visit_items = [&](auto visit) {
      LW_FOR(round, kRounds) {
        const u32 item = round * kWarpgroup + threadIdx.x % kWarpgroup;
        if (kItems % kWarpgroup == 0 || item < kItems)
          visit(round, item / kChunks / (kSlice / 4), item % kChunks, item / kChunks % (kSlice / 4) * 4);
      }
    };
    float values[kRounds][4][4];
    visit_items([&](u32 round, u32 slab, u32 chunk, u32 feature) {
      feature += tile.slice * kSlice;
      LW_FOR(i, 4) {
        const u32 key = first + slab * kChunks * 4 + chunk / 2 * 8 + chunk % 2 + 2 * i;
        load(values[round][i], Query{tile.entry, tile.key_head, key}.in<T>(p_.values) + feature,
             key < tile.end && feature < Config::kValueFeatures);
      }
    });
    value_pipe(ring.stage).emptied.wait(ring.lap ^ 1);
    char* const to = shared_ + (values_at(ring.stage) - queries_at());
    visit_items([&](u32 round, u32 slab, u32 chunk, u32 feature) {
      LW_FOR(j, 4) {
        u32 column[4];
        LW_FOR(i, 4) column[i] = rounded<T>(bits_as<u32>(values[round][i][j]));
        const u32 place = (slab * kSlice + feature + j) * kValueSlab + 16 * chunk;
        store<false>(reinterpret_cast<u32*>(to + (place ^ place / 128 % kChunks * 16)), column);
      }
    });
    publish_to_tensor_cores();
    value_pipe(ring.stage).filled.arrive();
    ring.advance();
  }

  static LW_DEVICE void release(const Pipe& pipe) {
    if (threadIdx.x % 32 == 0) pipe.emptied.arrive();
  }

  LW_DEVICE void consume(u32 group) {
    const auto await_turn = [&] {
      if constexpr (kGroups > 1) named_wait(1 + group, 2 * kWarpgroup);
    };
    const auto pass_turn = [&] {
      if constexpr (kGroups > 1) named_arrive(group + 1 == kGroups ? 1 : group + 2, 2 * kWarpgroup);
    };
    if (group + 1 == kGroups) pass_turn();
    Watch watch(args_);
    Ring<kStages> keys, values;
    for (u32 lap = 0;; lap ^= 1) {
      query_pipe().filled.wait(lap);
      const AttentionTile& tile = notes().tiles[lap];
      if (uniform(tile.is_empty())) return;
      const u32 begin = uniform(tile.begin), end = uniform(tile.end);
      const KeyRange plain = tile.plain_keys(p_, threadIdx.x / 32 * 16, 16);
      const auto end_scores = [&](u32 first) {
        pin(scores_);
        release(key_pipe(keys.stage));
        keys.advance();
        if (first + kKeys >= end) release(query_pipe());
      };
      const auto end_values = [&] {
        warpgroup_wait();
        pin(results_);
        release(value_pipe(values.stage));
        values.advance();
      };

      Softmax softmax;
      LW_FOR(n, kSlice / 8) LW_FOR(i, 4) results_[n][i] = 0;
      key_pipe(keys.stage).filled.wait(keys.lap);
      start_scores(keys.stage);
      warpgroup_wait();
      end_scores(begin);
      exponentiate(softmax, watch, tile, plain, begin);
      pack_weights();
      for (u32 first = begin + kKeys; first < end; first += kKeys) {
        key_pipe(keys.stage).filled.wait(keys.lap);
        await_turn();
        start_scores(keys.stage);
        start_values(values);
        pass_turn();
        warpgroup_wait<1>();
        end_scores(first);
        exponentiate(softmax, watch, tile, plain, first);
        end_values();
        softmax.rescale(results_);
        pack_weights();
      }
      start_values(values);
      softmax.finish();
      end_values();
      finish(softmax, tile);
    }
  }

  LW_DEVICE void start_scores(u32 stage) {
    const TileDescriptor<kSlab> a(queries_at() + warpgroup_number() * 64 * kSlab), b(keys_at(stage));
    warpgroup_begin();
    LW_FOR(k, kSteps) {
      const u32 slab = 32 * k / kSlab, byte = 32 * k % kSlab;
      Config::multiply_keys(scores_, a.at(slab * kQueries * kSlab + byte), b.at(slab * kKeys * kSlab + byte), k > 0);
    }
    warpgroup_commit();
  }

  LW_DEVICE void start_values(const Ring<kStages>& ring) {
    const TileDescriptor<kValueSlab> b(values_at(ring.stage), kTransposes ? 16 : kKeys * kValueSlab);
    value_pipe(ring.stage).filled.wait(ring.lap);
    warpgroup_begin();
    LW_FOR(k, kValueSteps) {
      const u32 byte =
          kTransposes ? 32 * k / kValueSlab * kSlice * kValueSlab + 32 * k % kValueSlab : 16 * k * kValueSlab;
      Config::multiply_values(results_, weights_[k], b.at(byte), true);
    }
    warpgroup_commit();
  }

  LW_DEVICE void pack_weights() {
    LW_FOR(k, kValueSteps) Softmax::pack_weights(weights_[k], scores_, k);
    pin(weights_);
    pin(results_);
  }

  static LW_DEVICE u32 own_row(u32 half) { return threadIdx.x / 32 * 16 + 8 * half + threadIdx.x % 32 / 4; }

  // Of the kTiles tiles of 8 keys from `first`, which are at the front of the scores.
  template <bool kIsPlain, u32 kTiles>
  LW_DEVICE void apply_score(Watch& watch, const AttentionTile& tile, u32 first) {
    const u32 rows[2] = {tile.query(p_, own_row(0)).row(p_), tile.query(p_, own_row(1)).row(p_)};
    const u32 end = tile.end, last = tile.key_end - 1;
    RunningSoftmax<Config, kTiles>::visit_scores(first, [&](u32 n, u32 i, u32 row, u32 key) {
      const u32 inside = kIsPlain ? key : min(key, last);
      Score function;
      function.load(args_, rows[row], inside);
      const float score = function.template of<kIsPlain>(args_, watch, rows[row], inside, scores_[n][i]);
      scores_[n][i] = kIsPlain || key < end ? score : minus_infinity();
    });
  }

  // Unrolled, a mask would take seconds to compile and more registers than there are. So the scores rotate past it.
  LW_DEVICE void apply_mask(Watch& watch, const AttentionTile& tile, u32 first) {
    constexpr u32 kTiles = 2, kRest = kKeys / 8 - kTiles;
    LW_ROLLED for (u32 key = first; key < first + kKeys; key += 8 * kTiles) {
      apply_score<false, kTiles>(watch, tile, key);
      LW_FOR(n, kTiles) LW_FOR(i, 4) {
        const float done = scores_[n][i];
        LW_FOR(next, kRest / kTiles) scores_[n + next * kTiles][i] = scores_[n + (next + 1) * kTiles][i];
        scores_[kRest + n][i] = done;
      }
    }
  }

  LW_DEVICE void cut_to_band(const AttentionTile& tile, u32 first) {
    LW_FOR(half, 2) {
      const KeyRange seen = tile.plain_keys(p_, own_row(half), 1);
      const u32 own = first + threadIdx.x % 4 * 2 - seen.begin, count = seen.end - seen.begin;
      LW_FOR(n, kKeys / 8) LW_FOR(i, 2) {
        if (own + 8 * n + i >= count) scores_[n][2 * half + i] = minus_infinity();
      }
    }
  }

  // Where only a band is left of the mask, and what it hides may be skipped, the mask is never computed.
  LW_DEVICE void exponentiate(Softmax& softmax, Watch& watch, const AttentionTile& tile, KeyRange plain, u32 first) {
    constexpr bool kOnlyScales = Score::kScale > 0;
    Softmax::template inspect<Score>(watch, scores_, tile, threadIdx.x / 32 * 16, first);
    const bool is_plain = __all_sync(~0u, plain.holds(first, kKeys));
    const bool ignores_mask =
        is_plain || uniform((!Score::kHasMask || tile.is_banded) && (kOnlyScales || first + kKeys <= tile.key_end));
    if (ignores_mask || (kOnlyScales && !Score::kHasMask)) {
      if constexpr (!kOnlyScales) apply_score<true, kKeys / 8>(watch, tile, first);
      if (!is_plain) cut_to_band(tile, first);
    } else {
      apply_mask(watch, tile, first);
    }
    softmax.exponentiate(scores_, kOnlyScales && (ignores_mask || !Score::kHasMask) ? Score::kScale : 1);
  }

  // Each lane of four has two columns of each of four tiles, and ends with the eight columns of one.
  static LW_DEVICE void transpose_in_quad(u32 (&pairs)[4]) {
    LW_FOR(level, 2) LW_FOR(i, 4) {
      const u32 bit = 1 << level;
      if ((i & bit) != 0) continue;
      const bool is_upper = (threadIdx.x & bit) != 0;
      const u32 received = __shfl_xor_sync(~0u, is_upper ? pairs[i] : pairs[i | bit], bit);
      pairs[i] = is_upper ? received : pairs[i];
      pairs[i | bit] = is_upper ? pairs[i | bit] : received;
    }
  }

  LW_DEVICE void finish(const Softmax& softmax, const AttentionTile& tile) {
    const u32 quad = threadIdx.x % 4, first = kSlice < Config::kValueFeatures ? tile.slice * kSlice : 0;
    const u32 features = min(Config::kValueFeatures - first, kSlice);
    LW_FOR(half, 2) {
      const Total total{softmax.largest[half], softmax.totals[half]};
      const Query query = tile.query(p_, own_row(half));
      const bool is_inside = tile.first_row + own_row(half) < tile.row_end;
      if (is_inside && quad + first == 0) total.note(p_, tile, query);
      const auto store_pairs = [&](float* to, float factor, bool is_wanted) {
        LW_FOR(n, kSlice / 8) {
          if (is_wanted && 8 * n < features)
            store<false>(to + first + 8 * n + 2 * quad,
                         {results_[n][2 * half] * factor, results_[n][2 * half + 1] * factor});
        }
      };
      if (p_.splits.value > 1) {
        store_pairs(Total::partial(p_, query.row(p_), tile.split), 1, is_inside);
        continue;
      }
      const float factor = total.factor(p_);
      const bool is_mixed = is_inside && !total.needs_mixing_again(p_);
      T* const output = query.in<T>(p_.output);
      if constexpr (kSame<T, float>) {
        store_pairs(output, factor, is_mixed);
      } else {
        LW_FOR(n, kSlice / 32) {
          u32 pairs[4];
          LW_FOR(i, 4)
          pairs[i] = narrow_pair<T>(results_[4 * n + i][2 * half] * factor, results_[4 * n + i][2 * half + 1] * factor);
          transpose_in_quad(pairs);
          if (is_mixed && 32 * n + 8 * quad < features)
            store<false>(reinterpret_cast<u32*>(output + first + 32 * n + 8 * quad), pairs);
        }
      }
      if (is_inside && !is_mixed) {
        LW_ROLLED for (u32 feature = 4 * quad; feature < features; feature += 16)
            Total::mix_by_zeros(p_, query, first + feature, tile.first_key, tile.key_end);
      }
    }
    __syncwarp();
  }

  const kernels::WarpgroupAttentionParameters& maps_;
  const AttentionParameters& p_;
  const Args& args_;
  char* const shared_;
  float scores_[kKeys / 8][4];
  u32 weights_[kValueSteps][4];
  float results_[kSlice / 8][4];
};

}  // namespace lw
