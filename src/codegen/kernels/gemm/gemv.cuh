// Matmul with a few rows: a warp for each column, which holds its weights in registers before its inputs are ready.
#pragma once

#include "hardware.cuh"

namespace lw {

template <typename Config, typename Epilogue, typename Args>
LW_DEVICE void gemv(const kernels::GemmParameters& p, const Args& args) {
  using T = typename Config::Element;
  constexpr u32 kChunk = 16 / sizeof(T), kRows = Config::kRows, kHeld = Config::kStages;
  const u32 lane = threadIdx.x % 32;

  u32 tile_n = blockIdx.x;
  u32 tile_m = divide(tile_n, p.tiles_n);
  const u32 matrix = divide(tile_m, p.tiles_m);
  u32 head = matrix;
  const u32 entry = divide(head, p.heads);
  const u32 column = tile_n * Config::kColumns + threadIdx.x / 32;
  if (column >= p.n) return;
  const auto row_of = [&](const kernels::Operand& x, u32 row) {
    return static_cast<const T*>(x.data) + (entry * x.strides[0] + head * x.strides[1] + row * x.strides[2]);
  };

  Pack<T, kChunk> weights[kHeld];
  const auto load_weights = [&](u32 start) {
    LW_FOR(i, kHeld) {
      const u32 k = start + (32 * i + lane) * kChunk;
      weights[i] = {};
      if (k < p.k) weights[i] = *reinterpret_cast<const Pack<T, kChunk>*>(row_of(p.right, column) + k);
    }
  };
  if (!p.right_is_weights) wait_for_inputs();
  load_weights(0);
  if (p.right_is_weights) wait_for_inputs();

  const u32 own_row = tile_m * kRows + lane;
  const bool has_result = lane < kRows && own_row < p.m;
  Epilogue epilogue;
  if (has_result) epilogue.load(args, matrix * p.m + own_row, column);

  float sums[kRows] = {};
  for (u32 start = 0; start < p.k; start += 32 * kHeld * kChunk) {
    if (start > 0) load_weights(start);
    LW_FOR(row, kRows) LW_FOR(i, kHeld) {
      const u32 k = start + (32 * i + lane) * kChunk;
      float x[kChunk];
      load(x, row_of(p.left, min(tile_m * kRows + row, p.m - 1)) + k, k < p.k);
      LW_FOR(j, kChunk) {
        const float weight = widen(weights[i].elements[j]);
        sums[row] += x[j] * (Config::kIsRightTf32 ? bits_as<float>(unpacked(bits_as<u32>(weight))) : weight);
      }
    }
  }

  float total[1] = {};
  LW_FOR(row, kRows) {
    LW_FOR(level, 5) sums[row] += __shfl_xor_sync(~0u, sums[row], 1 << level);
    if (lane == row) total[0] = sums[row];
  }
  if (has_result) epilogue.finish(args, matrix * p.m + own_row, column, total);
}

}  // namespace lw
