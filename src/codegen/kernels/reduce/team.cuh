// The threads that share a row in a kernel that reduces or scans.
#pragma once

#include "scalar.cuh"

namespace lw {

// A block has kRows teams of kThreads. With kAdjacent a team's threads are neighbours, which suits rows that are
// contiguous in memory; otherwise neighbours belong to neighbouring rows.
template <int kThreads, int kRows, bool kAdjacent>
struct Team {
  u32 member;
  u32 slot;  // which of the block's rows

  LW_DEVICE explicit Team(u32 thread)
      : member(kAdjacent ? thread % kThreads : thread / kRows), slot(kAdjacent ? thread / kThreads : thread % kRows) {}

  // Every member gets the total. All threads of the block must call it.
  template <typename T, typename Combine>
  LW_DEVICE T reduce(T x, [[maybe_unused]] Combine combine) const {
#ifdef __CUDACC_RTC__
    constexpr int kSpacing = kAdjacent ? 1 : kRows;
    constexpr int kByShuffle = kThreads * kSpacing < 32 ? kThreads : 32 / kSpacing;
    constexpr int kParts = kThreads / kByShuffle;
    LW_UNROLL for (int distance = kByShuffle / 2; distance > 0; distance /= 2) {
      x = combine(x, T(__shfl_xor_sync(~0u, +x, distance * kSpacing)));
    }
    if constexpr (kParts > 1) {
      __shared__ T parts[kParts][kRows];
      __syncthreads();
      if (member % kByShuffle == 0) parts[member / kByShuffle][slot] = x;
      __syncthreads();
      x = parts[0][slot];
      LW_UNROLL for (int part = 1; part < kParts; ++part) x = combine(x, parts[part][slot]);
    }
#endif
    return x;
  }

  // Inclusive over the members, continuing from `carry`, which becomes the last member's result.
  template <typename T, typename Combine>
  LW_DEVICE T scan(T x, T& carry, Combine combine) const {
#ifdef __CUDACC_RTC__
    static_assert(kThreads == 1 || (kThreads == 32 && kAdjacent));
    LW_UNROLL for (u32 distance = 1; distance < kThreads; distance *= 2) {
      const T before = T(__shfl_up_sync(~0u, +x, distance));
      if (member >= distance) x = combine(before, x);
    }
    x = combine(carry, x);
    carry = kThreads == 1 ? x : T(__shfl_sync(~0u, +x, 31));
    return x;
#else
    return carry = combine(carry, x);
#endif
  }
};

}  // namespace lw
