// Matmul with a few rows: a warp for each run of columns, which holds its weights in registers before its inputs are
// ready.
#pragma once

#include "gemm/block_weights.cuh"

namespace lw {

template <typename Config, typename Epilogue, typename Args>
LW_DEVICE void gemv(const kernels::GemmParameters& p, const Args& args) {
  using T = typename Config::Element;
  constexpr bool kIsPacked = Config::kBits != 0;
  constexpr u32 kChunk = kIsPacked ? 8 : 16 / sizeof(T), kRows = Config::kRows, kWidth = Epilogue::kWidth;
  constexpr u32 kHeld = Config::kStages;
  const u32 lane = threadIdx.x % 32;

  u32 tile_n = blockIdx.x;
  u32 tile_m = divide(tile_n, p.tiles_n);
  const u32 matrix = divide(tile_m, p.tiles_m);
  u32 head = matrix;
  const u32 entry = divide(head, p.heads);
  const u32 run = tile_n * Config::kWarpsN + threadIdx.x / 32;
  if (run * kWidth >= p.n) return;
  const auto row_of = [&](const kernels::Operand& x, u32 row) {
    return static_cast<const T*>(x.data) + (entry * x.strides[0] + head * x.strides[1] + row * x.strides[2]);
  };

  Either<kIsPacked, PackedWeights<Config, kChunk>, Fetched<T, kChunk>> weights[kWidth][kHeld];
  const auto load_weights = [&](u32 start) {
    LW_FOR(n, kWidth) LW_FOR(i, kHeld) {
      const u32 k = start + (32 * i + lane) * kChunk;
      if constexpr (kIsPacked) {
        weights[n][i].fetch(p, run * kWidth + n, k);
      } else {
        weights[n][i].fetch(row_of(p.right, run * kWidth + n) + k, k < p.k);
      }
    }
  };
  if (!p.right_is_weights) wait_for_inputs();
  load_weights(0);
  if (p.right_is_weights) wait_for_inputs();

  const u32 own_row = tile_m * kRows + lane;
  const bool has_result = lane < kRows && own_row < p.m;
  Epilogue epilogue;
  if (has_result) epilogue.load(args, matrix * p.m + own_row, run);

  float sums[kRows][kWidth] = {};
  for (u32 start = 0; start < p.k; start += 32 * kHeld * kChunk) {
    if (start > 0) load_weights(start);
    LW_FOR(row, kRows) LW_FOR(i, kHeld) {
      const u32 k = start + (32 * i + lane) * kChunk;
      float x[kChunk], w[kChunk];
      load(x, row_of(p.left, min(tile_m * kRows + row, p.m - 1)) + k, k < p.k);
      LW_FOR(n, kWidth) {
        weights[n][i].unpack(w);
        LW_FOR(j, kChunk)
        sums[row][n] += x[j] * (Config::kIsRightTf32 ? bits_as<float>(unpacked(bits_as<u32>(w[j]))) : w[j]);
      }
    }
  }

  float totals[kWidth] = {};
  LW_FOR(row, kRows) LW_FOR(n, kWidth) {
    LW_FOR(level, 5) sums[row][n] += __shfl_xor_sync(~0u, sums[row][n], 1 << level);
    if (lane == row) totals[n] = sums[row][n];
  }
  typename Epilogue::Watch watch(args);
  if (has_result) epilogue.finish(args, watch, matrix * p.m + own_row, run, totals);
}

}  // namespace lw
