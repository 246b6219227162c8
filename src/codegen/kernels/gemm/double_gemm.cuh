// ir::DoubleMatMul. From sm_80 on it uses the tensor cores, which round as FMA does.
#pragma once

#include "block.cuh"

namespace lw {

struct DoubleGemm {
  const double* left;
  const double* right;
  double* output;
  void* scratch;
  Status* status;
  i64 m, n, k;

  // Eight warps share a tile, two along its rows and four along its columns.
  static constexpr u32 kTile = 64, kTileK = 16, kPitch = kTileK + 4, kThreads = 256;
  static constexpr u32 kLoads = kTile * kTileK / kThreads;

  LW_DEVICE void run(const kernels::RoutinePass&, const Block& block) const {
    const u32 across = u32(n + kTile - 1) / kTile, down = u32(m + kTile - 1) / kTile;
    const u32 matrix = block.number / across / down;
    const u32 first_row = block.number / across % down * kTile, first_column = block.number % across * kTile;
    const double* const rows = left + matrix * m * k;
    const double* const columns = right + matrix * n * k;
    const auto keep = [&](u32 row, u32 column, double sum) {
      if (first_row + row < m && first_column + column < n)
        output[(matrix * m + first_row + row) * n + first_column + column] = sum;
    };
    const auto element = [&](const double* operand, i64 count, u32 row, u32 at) {
      return row < count && at < k ? operand[row * k + at] : 0;
    };
#ifdef __CUDACC_RTC__
    __shared__ double tiles[2][kTile][kPitch];
    const u32 warp = block.thread / 32, group = block.thread % 32 / 4, member = block.thread % 4;
    const u32 warp_row = warp % 2 * 32, warp_column = warp / 2 * 16;
    double ahead[2][kLoads], sums[4][2][2] = {};
    const auto fetch = [&](u32 first) {
      LW_FOR(i, kLoads) {
        const u32 place = i * kThreads + block.thread;
        ahead[0][i] = element(rows, m, first_row + place / kTileK, first + place % kTileK);
        ahead[1][i] = element(columns, n, first_column + place / kTileK, first + place % kTileK);
      }
    };
    fetch(0);
    for (u32 first = 0; first < k; first += kTileK) {
      block.sync();
      LW_FOR(side, 2)
      LW_FOR(i, kLoads) tiles[side][(i * kThreads + block.thread) / kTileK][block.thread % kTileK] = ahead[side][i];
      block.sync();
      fetch(first + kTileK);
      LW_FOR(step, kTileK / 4) LW_FOR(i, 4) LW_FOR(j, 2) {
        multiply(sums[i][j], &tiles[0][warp_row + 8 * i][4 * step], &tiles[1][warp_column + 8 * j][4 * step], group,
                 member);
      }
    }
    LW_FOR(i, 4)
    LW_FOR(j, 2) LW_FOR(l, 2) keep(warp_row + 8 * i + group, warp_column + 8 * j + 2 * member + l, sums[i][j][l]);
#else
    for (u32 place = 0; place < kTile * kTile; ++place) {
      double sum = 0;
      for (u32 at = 0; at < k; ++at)
        sum += element(rows, m, first_row + place / kTile, at) * element(columns, n, first_column + place % kTile, at);
      keep(place / kTile, place % kTile, sum);
    }
#endif
  }

  // Eight rows by eight columns over four of K. A thread has two neighbouring sums in the row of its group.
  static LW_DEVICE void multiply(double (&sums)[2], const double* rows, const double* columns, u32 group, u32 member) {
#if LW_LEVEL >= 80
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1])
        : "d"(rows[group * kPitch + member]), "d"(columns[group * kPitch + member]));
#else
    LW_FOR(l, 2) LW_FOR(at, 4) sums[l] += rows[group * kPitch + at] * columns[(2 * member + l) * kPitch + at];
#endif
  }
};

}  // namespace lw
