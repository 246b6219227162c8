// Matmul and convolution on sm_90a, with any epilogue. A block stays on its multiprocessor and takes tile after tile.
//
// One thread loads through TMA, which also rounds float32 to TF32. Two warpgroups multiply. They share a tile, or each
// has its own and they take turns, so that one's epilogue hides behind the other's products. The two blocks of a
// cluster have the same columns, and each loads half of the right operand for both.
#pragma once

#include "gemm/joined_groups.cuh"
#include "hopper.cuh"

namespace lw {

template <typename Config, typename Epilogue, typename Args>
class PersistentGemm {
  using Sum = typename Config::Sum;
  static constexpr u32 kM = Config::kRows, kN = Config::kColumns, kStages = Config::kStages;
  static constexpr u32 kGroupsM = Config::kWarpsM / 4, kGroupsN = Config::kWarpsN, kTeams = 2 / (kGroupsM * kGroupsN);
  static constexpr u32 kGroupRows = kM / kGroupsM, kGroupColumns = kN / kGroupsN;
  static constexpr u32 kRowBytes = Config::kRowBytes, kTileK = kRowBytes / sizeof(typename Config::Element);

  // The taps along a window's width may share one load: each reads the same pixels, some rows further on. The tile's
  // rows then count the padded image's columns, and those that no window starts at are dropped.
  static constexpr u32 kTaps = Config::kTaps;
  static constexpr u32 kLoadedRows = kM + (kTaps - 1) * Config::kTapDistance;
  static constexpr u32 kLeftBytes = (kLoadedRows * kRowBytes + 1023) / 1024 * 1024, kRightBytes = kN * kRowBytes;
  static constexpr u32 kStageBytes = kLeftBytes + kTaps * kRightBytes;

  // A warp passes its sums through shared memory, 16 rows by kChunk at a time, so that each lane gets whole runs.
  static constexpr u32 kWidth = Epilogue::kWidth;
  static constexpr u32 kChunk = kWidth == 8 && kGroupColumns % 64 == 0 && Config::kBlocks == 1 ? 64 : 32;
  static constexpr u32 kChunksN = kGroupColumns / kChunk, kChunks = kGroupRows / 64 * kChunksN;
  static constexpr u32 kLanesInARow = kChunk / kWidth, kSlots = kLanesInARow / 2;
  static constexpr u32 kLoads = Epilogue::kLoadsByRow ? kSlots : 1;
  static constexpr u32 kStagingBytes = 16 * 64 / Config::kBlocks * sizeof(Sum);

  // FP8's tensor cores keep only about 14 bits of their sums.
  static constexpr bool kAddsEachStage = kSame<typename Config::Element, e4m3>;
  using Sums = Sum[kGroupRows / 64][kGroupColumns / 8][4];

  struct Tile {
    u32 matrix, row, column;
  };

 public:
  LW_DEVICE PersistentGemm(const kernels::PersistentGemmParameters& p, const Args& args)
      : maps_(p), p_(p.gemm), args_(args), shared_(aligned_shared_memory()) {}

  LW_DEVICE void run() {
    if (threadIdx.x == 0) {
      prefetch_map(maps_.left);
      prefetch_map(maps_.right);
      LW_FOR(stage, kStages) {
        filled()[stage].initialise(1);
        emptied()[stage].initialise(8 / kTeams * maps_.cluster);
      }
      publish_barriers();
    }
    __syncthreads();
    if (maps_.cluster > 1) cluster_leave(), cluster_wait();
    if (const u32 group = warpgroup_number(); group == 2) {
      give_up_registers<Config::kBlocks == 1 ? 40 : 32>();
      if (threadIdx.x == 2 * kWarpgroup) produce();
    } else {
      take_registers<Config::kBlocks == 1 ? 232 : 104>();
      consume(group);
    }
    // A block's barriers must outlast its neighbour's arrivals.
    __syncwarp();
    if (maps_.cluster > 1) cluster_leave(), cluster_wait();
  }

 private:
  LW_DEVICE u32 stage_at(u32 stage) const { return shared_address(shared_) + stage * kStageBytes; }
  LW_DEVICE Barrier filled() const { return {stage_at(kStages) + 8 * kStagingBytes}; }
  LW_DEVICE Barrier emptied() const { return filled()[kStages]; }
  LW_DEVICE u32 rank() const { return blockIdx.x & maps_.cluster - 1; }
  LW_DEVICE u32 first_tile() const { return blockIdx.x >> maps_.cluster - 1; }
  LW_DEVICE u32 tile_stride() const { return gridDim.x >> maps_.cluster - 1; }

  // Tiles go down bands of a few rows, so that the blocks at work share their operands in the L2 cache.
  LW_DEVICE Tile tile_at(u32 number) const {
    constexpr u32 kBand = 8;
    u32 row = divide(number, p_.tiles_n);
    const u32 matrix = divide(row, p_.tiles_m);
    const u32 height = min(kBand, p_.tiles_m.value - row / kBand * kBand);
    number += row % kBand * p_.tiles_n.value;
    return {matrix, ((row / kBand * kBand + number % height) * maps_.cluster + rank()) * kM, number / height * kN};
  }

  LW_DEVICE void produce() {
    Ring<kStages> ring;
    // Weights can be fetched while the kernel before this one still runs.
    u32 early_steps = p_.right_is_weights ? min(kStages, maps_.steps) : 0;
    for (u32 step = 0; step < early_steps; ++step) load_right(tile_at(first_tile()), step, step);
    wait_for_inputs();
    for (u32 number = first_tile(); number < maps_.tiles; number += tile_stride(), early_steps = 0) {
      const Tile tile = tile_at(number);
      const Coordinates corner = left_corner(tile);
      for (u32 step = 0; step < maps_.steps; ++step, ring.advance()) {
        if (step >= early_steps) {
          emptied()[ring.stage].wait(ring.lap ^ 1);
          load_right(tile, step, ring.stage);
        }
        load_left(corner, step, ring.stage);
      }
    }
  }

  // An axis with a stride of 0 has one entry in the map.
  LW_DEVICE Coordinates matrix_corner(const kernels::Operand& x, u32 head, u32 row) const {
    const u32 entry = divide(head, p_.heads);
    return {0, i32(row), i32(x.strides[1] != 0 ? head : 0), i32(x.strides[0] != 0 ? entry : 0)};
  }

  LW_DEVICE Coordinates left_corner(const Tile& tile) const {
    if constexpr (!Config::kConvolves) return matrix_corner(p_.left, tile.matrix, tile.row);
    u32 x = tile.row;
    u32 y = divide(x, maps_.row_width);
    u32 image = divide(y, p_.y.results);
    const u32 volume = Config::kAxes == 3 ? divide(image, p_.z.results) : 0;
    return {i32(tile.matrix * p_.channels.value), i32(x) * p_.x.stride - p_.x.pad, i32(y) * p_.y.stride - p_.y.pad,
            Config::kAxes == 3 ? i32(image) * p_.z.stride - p_.z.pad : i32(image), i32(volume)};
  }

  LW_DEVICE void load_left(Coordinates at, u32 step, u32 stage) const {
    u32 x = Config::kConvolves ? divide(step, maps_.steps_in_a_tap) * kTaps : 0;
    at.x += step * kTileK;
    if constexpr (Config::kAxes == 3) {
      u32 y = divide(x, p_.x.taps);
      const u32 z = divide(y, p_.y.taps);
      load_tap(stage_at(stage), maps_.left, at, x * p_.x.dilation, y * p_.y.dilation, z * p_.z.dilation,
               filled()[stage]);
    } else if constexpr (Config::kConvolves) {
      const u32 y = divide(x, p_.x.taps);
      load_tap(stage_at(stage), maps_.left, at, x * p_.x.dilation, y * p_.y.dilation, filled()[stage]);
    } else {
      load_box(stage_at(stage), maps_.left, at, filled()[stage]);
    }
  }

  LW_DEVICE void load_right(const Tile& tile, u32 step, u32 stage) const {
    filled()[stage].arrive_expecting(kLoadedRows * kRowBytes + kTaps * kRightBytes);
    const u32 skipped = rank() * (kN / 2);
    Coordinates at = Config::kConvolves ? Coordinates{0, i32(tile.column),
                                                      i32(divide(step, maps_.steps_in_a_tap) * kTaps), i32(tile.matrix)}
                                        : matrix_corner(p_.right, tile.matrix, tile.column);
    at.x = step * kTileK;
    at.y += skipped;
    LW_FOR(tap, kTaps) {
      const u32 to = stage_at(stage) + kLeftBytes + tap * kRightBytes + skipped * kRowBytes;
      if (maps_.cluster > 1) {
        load_box_for_pair(to, maps_.right, at, filled()[stage]);
      } else {
        load_box(to, maps_.right, at, filled()[stage]);
      }
      ++at.z;
    }
  }

  LW_DEVICE void consume(u32 group) {
    const u32 team = kTeams == 2 ? group : 0;
    const u32 group_row = kGroupsM == 2 ? group * kGroupRows : 0;
    const u32 group_column = kGroupsN == 2 ? group * kGroupColumns : 0;
    wait_for_inputs();
    typename Epilogue::Watch watch(args_);
    Ring<kStages> ring;
    ring.skip(team * maps_.steps);
    const auto own_part = [&](u32 number) {
      Tile tile = tile_at(min(number, maps_.tiles - 1));
      tile.row += group_row + threadIdx.x / 32 % 4 * 16;
      tile.column += group_column;
      return tile;
    };
    u32 number = first_tile() + team * tile_stride();
    Tile next = own_part(number);
    prefetch_operands(next);
    for (; number < maps_.tiles; number += kTeams * tile_stride()) {
      const Tile tile = next;
      Epilogue operands[kLoads];
      load_operands(operands, tile, 0);
      next = own_part(number + kTeams * tile_stride());
      prefetch_operands(next);

      if (kTeams == 2 && number != first_tile()) named_wait(1 + team, 2 * kWarpgroup);
      if constexpr (kAddsEachStage)
        LW_FOR(m, kGroupRows / 64) LW_FOR(n, kGroupColumns / 8) LW_FOR(i, 4) sums_[m][n][i] = 0;
      u32 previous = 0;
      for (u32 step = 0; step < maps_.steps; ++step, previous = ring.stage, ring.advance()) {
        filled()[ring.stage].wait(ring.lap);
        const u32 left = stage_at(ring.stage) + group_row * kRowBytes;
        const u32 right = stage_at(ring.stage) + kLeftBytes + group_column * kRowBytes;
        if constexpr (kAddsEachStage) {
          Sums own;
          multiply(own, left, right, false);
          if (step > 0) release(previous);
          warpgroup_wait();
          pin(own);
          LW_FOR(m, kGroupRows / 64) LW_FOR(n, kGroupColumns / 8) LW_FOR(i, 4) sums_[m][n][i] += own[m][n][i];
        } else {
          multiply(sums_, left, right, step > 0);
          warpgroup_wait<1>();
          if (step > 0) release(previous);
        }
      }
      if (kTeams == 2 && number + tile_stride() < maps_.tiles) named_arrive(2 - team, 2 * kWarpgroup);
      warpgroup_wait();
      pin(sums_);
      release(previous);
      if constexpr (kTeams == 2) ring.skip(maps_.steps);
      finish(operands, tile, watch);
    }
  }

  LW_DEVICE void multiply(Sums& sums, u32 left, u32 right, bool accumulates) {
    const TileDescriptor<kRowBytes> a(left), b(right);
    warpgroup_begin();
    LW_FOR(tap, kTaps) LW_FOR(k, kRowBytes / 32) LW_FOR(m, kGroupRows / 64) {
      Config::multiply(sums[m], a.at((64 * m + tap * Config::kTapDistance) * kRowBytes + 32 * k),
                       b.at(tap * kRightBytes + 32 * k), accumulates || tap + k > 0);
    }
    warpgroup_commit();
  }

  LW_DEVICE void release(u32 stage) const {
    if (threadIdx.x % 32 < maps_.cluster) emptied()[stage].arrive_in(threadIdx.x % 32);
  }

  static LW_DEVICE u32 row_of_slot(u32 slot) { return (32 * slot + threadIdx.x % 32) / kLanesInARow; }

  struct Run {
    bool is_inside;
    u32 row, number;  // of one that is inside
  };

  LW_DEVICE Run run_at(const Tile& tile, u32 chunk, u32 slot) const {
    return run_at(tile, chunk, row_of_slot(slot), threadIdx.x % kLanesInARow * kWidth);
  }

  LW_DEVICE Run run_at(const Tile& tile, u32 chunk, u32 row, u32 column) const {
    row += tile.row + chunk / kChunksN * 64;
    column += tile.column + chunk % kChunksN * kChunk;
    bool is_inside = column < p_.n;
    if constexpr (kTaps > 1) {
      const u32 line = divide(row, maps_.row_width);
      is_inside = is_inside && row < p_.x.results.value;
      row += line * p_.x.results.value;
    }
    return {is_inside && row < p_.m, (Config::kConvolves ? 0 : tile.matrix * p_.m) + min(row, p_.m - 1),
            ((Config::kConvolves ? tile.matrix * p_.n : 0) + min(column, p_.n - kWidth)) / kWidth};
  }

  LW_DEVICE void load_operands(Epilogue (&operands)[kLoads], const Tile& tile, u32 chunk) const {
    LW_FOR(slot, kLoads) {
      const Run run = run_at(tile, chunk, slot);
      operands[slot].load(args_, run.row, run.number);
    }
  }

  // Registers hold the loads of one chunk, and a short K leaves too little time for those. So they come a tile ahead.
  LW_DEVICE void prefetch_operands(const Tile& tile) const {
    LW_FOR(pair, (kChunks + 1) / 2) {
      const Run run = run_at(tile, min(2 * pair + threadIdx.x / 16 % 2, kChunks - 1), threadIdx.x % 16, 0);
      Epilogue::prefetch(args_, run.row, run.number);
    }
  }

  // Pieces of 16 bytes are permuted, so that neither the pairs that are written nor the runs meet in a bank. That
  // repeats every four rows, so the part of the row that is known at compile time is mostly an offset.
  LW_DEVICE Sum* staged(u32 known_row, u32 row, u32 column) const {
    row += known_row % 4;
    const u32 piece = (row * kChunk + column) / 4;
    Sum* const own = reinterpret_cast<Sum*>(shared_ + kStages * kStageBytes + threadIdx.x / 32 * kStagingBytes);
    return own + ((piece ^ piece / 8 % 2 ^ row % 4 * 2) * 4 + column % 4) + known_row / 4 * 4 * kChunk;
  }

  LW_DEVICE void finish_run(Epilogue& operands, const Run& run, u32 slot, typename Epilogue::Watch& watch) const {
    constexpr u32 kPiece = kWidth < 4 ? kWidth : 4;
    const u32 lane = threadIdx.x % 32;
    Sum totals[kWidth / kPiece][kPiece];
    LW_FOR(i, kWidth / kPiece)
    load(totals[i], staged(32 * slot / kLanesInARow, lane / kLanesInARow, lane % kLanesInARow * kWidth + i * kPiece));
    keep_groups_apart<Config, kWidth>(p_, run.row, run.number, totals[0]);
    operands.finish(args_, watch, run.row, run.number, totals[0]);
  }

  // The loop stays rolled, since a long epilogue would otherwise take seconds to compile.
  LW_DEVICE void finish(Epilogue (&next)[kLoads], const Tile& tile, typename Epilogue::Watch& watch) {
    const u32 lane = threadIdx.x % 32;
    LW_ROLLED for (u32 chunk = 0; chunk < kChunks; ++chunk) {
      __syncwarp();
      LW_FOR(which, kChunks) {
        if (which != chunk) continue;
        LW_FOR(n, kChunk / 8) LW_FOR(half, 2) {
          const Sum* const sums = sums_[which / kChunksN][which % kChunksN * kChunk / 8 + n] + 2 * half;
          store<false>(staged(8 * half, lane / 4, 8 * n + lane % 4 * 2), {sums[0], sums[1]});
        }
      }
      __syncwarp();
      Epilogue operands[kLoads];
      LW_FOR(slot, kLoads) {
        operands[slot] = next[slot];
        operands[slot].share_columns(next[0]);
      }
      if (chunk + 1 < kChunks) load_operands(next, tile, chunk + 1);
      // Without branches between them, the runs share what depends on the column, and hide each other's latency.
      if (kTaps == 1 && __all_sync(~0u, run_at(tile, chunk, kSlots - 1).is_inside)) {
        LW_FOR(slot, kSlots) finish_run(operands[slot % kLoads], run_at(tile, chunk, slot), slot, watch);
      } else if constexpr (kTaps > 1) {
        LW_FOR(slot, kSlots) {
          if (const Run run = run_at(tile, chunk, slot); run.is_inside)
            finish_run(operands[slot % kLoads], run, slot, watch);
        }
      } else {
        LW_ROLLED for (u32 slot = 0; slot < kSlots; ++slot) {
          if (const Run run = run_at(tile, chunk, slot); run.is_inside) finish_run(operands[0], run, slot, watch);
          LW_FOR(i, kLoads - 1) operands[i] = operands[i + 1];
        }
      }
    }
  }

  const kernels::PersistentGemmParameters& maps_;
  const kernels::GemmParameters& p_;
  const Args& args_;
  char* const shared_;
  Sums sums_;
};

}  // namespace lw
