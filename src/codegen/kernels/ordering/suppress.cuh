// ir::Suppress. A block takes one list, 64 candidates at a time: all its threads compare them with each other and with
// the boxes that are kept, and one thread then decides them in order, on bit masks.
//
// Where very many may be kept, a list is decided in stretches. Before each, many blocks compare it with all that the
// earlier ones have kept, which is most of the work.
#pragma once

#include "block.cuh"

namespace lw {

// Never part of a fused multiply-add, which could tip a box that is exactly at the threshold.
LW_DEVICE float rounded_product(float a, float b) {
#ifdef __CUDACC_RTC__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

struct alignas(16) Box {
  float top, left, bottom, right;

  LW_DEVICE float area() const { return rounded_product(bottom - top, right - left); }

  LW_DEVICE bool overlaps(const Box& other, float threshold) const {
    const float height = op_min(bottom, other.bottom) - op_max(top, other.top);
    const float width = op_min(right, other.right) - op_max(left, other.left);
    const float shared = rounded_product(height, width);
    const float both = area() + other.area() - shared;
    return height > 0 && width > 0 && both > 0 && shared / both > threshold;
  }
};

template <i32 kStretch>
struct Suppress {
  static constexpr i32 kChunk = 64;

  const Box* boxes;
  const i32* candidates;
  const float* thresholds;
  i32* output;
  Box* kept_boxes;
  Status* status;
  i64 rows, n, lists, c, k;

  // Pass 0 decides whole lists. For the stretch that is its argument, pass 1 decides, and pass -N compares with N
  // blocks for each list.
  LW_DEVICE void run(const kernels::RoutinePass& pass, const Block& block) const {
    const i32 first = pass.argument * kStretch;
    if (pass.number < 0) return compare(first, -pass.number, block);
    decide(first, pass.number == 0 ? i32(c) : op_min(first + kStretch, i32(c)), block);
  }

  // Between stretches: how many boxes a list has kept, then for each candidate whether one of them overlaps it.
  LW_DEVICE i32* progress_of(i32 list) const {
    return reinterpret_cast<i32*>(kept_boxes + rows * lists * k) + list * (1 + kStretch);
  }

  LW_DEVICE void compare(i32 first, i32 slices, const Block& block) const {
    const i32 number = block.number / slices, row = number / i32(lists);
    const float threshold = thresholds[row];
    i32* const progress = progress_of(number);
    const i32 count = progress[0];
    for (i32 i = block.thread; i < kStretch && first + i < c && count < k; i += block.threads) {
      const i32 position = candidates[number * c + first + i];
      if (position < 0) break;
      const Box box = boxes[row * n + position];
      bool is_hidden = false;
      LW_UNROLL_SOME for (i32 j = block.number % slices; j < count; j += slices) {
        is_hidden |= box.overlaps(kept_boxes[number * k + j], threshold);
      }
      if (is_hidden) progress[1 + i] = 1;
    }
  }

  LW_DEVICE void decide(i32 begin, i32 end, const Block& block) const {
    LW_SHARED Box chunk[kChunk];
    LW_SHARED i32 positions[kChunk];
    LW_SHARED u64 hidden_by[kChunk];  // the earlier candidates that overlap each
    LW_SHARED u64 hidden;             // the candidates that a box from an earlier chunk overlaps
    LW_SHARED i32 new_count;

    const i32 row = block.number / i32(lists);
    const float threshold = thresholds[row];
    const i32* list = candidates + block.number * c;
    Box* kept = kept_boxes + block.number * k;
    i32* result = output + block.number * k;

    i32* const progress = progress_of(block.number);
    const i32 compared = begin == 0 ? 0 : progress[0];
    i32 count = compared;
    for (i32 first = begin; first < end && count < k && list[first] >= 0; first += kChunk) {
      for (i32 i = block.thread; i < kChunk; i += block.threads) {
        positions[i] = first + i < c ? list[first + i] : -1;
        chunk[i] = positions[i] < 0 ? Box{} : boxes[row * n + positions[i]];
        hidden_by[i] = 0;
      }
      if (block.thread == 0) hidden = 0;
      block.sync();

      u64 found = 0;
      for (i32 i = block.thread; begin > 0 && i < kChunk; i += block.threads)
        found |= u64(progress[1 + first - begin + i]) << i;
      for (i64 pair = i64(compared) * kChunk + block.thread; pair < i64(count) * kChunk; pair += block.threads) {
        if (chunk[pair % kChunk].overlaps(kept[pair / kChunk], threshold)) found |= 1ull << pair % kChunk;
      }
      if (found != 0) set_bits(&hidden, found);
      for (i32 pair = block.thread; pair < kChunk * kChunk; pair += block.threads) {
        const i32 earlier = pair / kChunk;
        const i32 later = pair % kChunk;
        if (earlier < later && chunk[later].overlaps(chunk[earlier], threshold))
          set_bits(&hidden_by[later], 1ull << earlier);
      }
      block.sync();

      if (block.thread == 0) {
        u64 taken = 0;
        for (i32 i = 0; i < kChunk && positions[i] >= 0 && count < k; ++i) {
          if ((hidden >> i & 1) != 0 || (hidden_by[i] & taken) != 0) continue;
          taken |= 1ull << i;
          kept[count] = chunk[i];
          result[count++] = positions[i];
        }
        new_count = count;
      }
      block.sync();
      count = new_count;
    }
    if (end == c) {
      for (i32 i = count + block.thread; i < k; i += block.threads) result[i] = -1;
      return;
    }
    block.sync();
    for (i32 i = block.thread; i <= kStretch; i += block.threads) progress[i] = i == 0 ? count : 0;
  }
};

}  // namespace lw
