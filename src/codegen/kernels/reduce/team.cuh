// The threads that share a row in a kernel that reduces or scans.
#pragma once

#include "parameters.cuh"
#include "scalar.cuh"

namespace lw {

// A block has kRows teams of kThreads. With kAdjacent a team's threads are neighbours, which suits rows that are
// contiguous in memory; otherwise neighbours belong to neighbouring rows.
template <int kThreads, int kRows, bool kAdjacent>
struct Team {
  static constexpr int kSpacing = kAdjacent ? 1 : kRows;
  static constexpr int kByShuffle = kThreads * kSpacing < 32 ? kThreads : 32 / kSpacing;  // members in one warp
  static constexpr int kParts = kThreads / kByShuffle;

  u32 member;
  u32 slot;  // which of the block's rows

  LW_DEVICE explicit Team(u32 thread)
      : member(kAdjacent ? thread % kThreads : thread / kRows), slot(kAdjacent ? thread / kThreads : thread % kRows) {}

  // Every member gets the total. All threads of the block must call it.
  template <typename T, typename Combine>
  LW_DEVICE T reduce(T x, [[maybe_unused]] Combine combine) const {
#ifdef __CUDACC_RTC__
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

  // Inclusive over each member's run of kCount and then over the members. It goes on from `carry`, which becomes the
  // last member's last result. All threads of the block must call it.
  template <int kCount, typename T, typename Combine>
  LW_DEVICE void scan(T* run, T& carry, Combine combine) const {
    LW_FOR(i, kCount - 1) run[i + 1] = combine(run[i], run[i + 1]);
    T start = carry;
    T total = run[kCount - 1];
#ifdef __CUDACC_RTC__
    if constexpr (kThreads > 1) {
      const u32 place = member % kByShuffle;
      LW_UNROLL for (u32 distance = 1; distance < kByShuffle; distance *= 2) {
        const T before = T(__shfl_up_sync(~0u, +total, distance * kSpacing));
        if (place >= distance) total = combine(before, total);
      }
      const T earlier = T(__shfl_up_sync(~0u, +total, kSpacing % 32));
      total = T(__shfl_sync(~0u, +total, threadIdx.x % 32 + (kByShuffle - 1 - place) * kSpacing));
      if constexpr (kParts > 1) {
        __shared__ T parts[kParts][kRows];
        __syncthreads();
        if (place == 0) parts[member / kByShuffle][slot] = total;
        __syncthreads();
        total = parts[0][slot];
        LW_UNROLL for (u32 part = 1; part < kParts; ++part) {
          if (part == member / kByShuffle) start = combine(carry, total);
          total = combine(total, parts[part][slot]);
        }
      }
      if (place > 0) start = combine(start, earlier);
    }
#endif
    carry = combine(carry, total);
    LW_FOR(i, kCount) run[i] = combine(start, run[i]);
  }
};

using kernels::Slicing;

// A block's share of its rows' columns, in runs of lanes.
struct Slice {
  u32 number;
  u32 begin;
  u32 end;

  LW_DEVICE Slice(const Slicing& slicing, u32 block, u32 row, u32 rows, u32 runs, u64* partials)
      : number(block / slicing.row_blocks),
        begin(number * slicing.length),
        end(op_min(begin + slicing.length, runs)),
        count_(slicing.count),
        row_(row),
        rows_(rows),
        partials_(partials) {}

  // What `slice` of this row gives for one of the kernel's reductions. A row has kLanes results.
  template <typename T, int kLanes>
  LW_DEVICE T& partial(u32 reduction, u32 slice, u32 lane) const {
    return reinterpret_cast<T*>(partials_ +
                                reduction * count_ * rows_ * kLanes)[(slice * rows_ + row_) * kLanes + lane];
  }

 private:
  u32 count_, row_, rows_;
  u64* partials_;
};

}  // namespace lw
