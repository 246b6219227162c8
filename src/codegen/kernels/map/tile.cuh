// Which elements of a map a thread computes.
#pragma once

#include "parameters.cuh"
#include "scalar.cuh"

namespace lw {

using kernels::Slicing;

struct Place {
  u32 row;
  u32 run;  // of lanes
};

// For turn `u` of kUnroll. With several rows, a warp covers a patch in which each row and each column is at least a
// sector long, and the block's warps find the rest of each line in the first-level cache.
template <u32 kThreads, u32 kRows, u32 kUnroll>
LW_DEVICE Place place_in_tile(u32 block, u32 thread, u32 u, u32 runs) {
  if constexpr (kRows == 1) return {0, (block * kUnroll + u) * kThreads + thread};
  constexpr u32 kWarpsAcross = 4, kWide = kThreads / kWarpsAcross, kHigh = 32 / kWide;
  const u32 across = (runs + kThreads - 1) / kThreads;
  const u32 warp = thread / 32, lane = thread % 32;
  return {(block / across * kUnroll + u) * kRows + warp / kWarpsAcross * kHigh + lane / kWide,
          block % across * kThreads + warp % kWarpsAcross * kWide + lane % kWide};
}

}  // namespace lw
