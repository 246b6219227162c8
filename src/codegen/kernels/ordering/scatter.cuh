// ir::Scatter. One thread writes each element of the result, so it is that of a loop over the updates, bit for bit.
#pragma once

#include "block.cuh"

namespace lw {

template <typename T>
struct Replace {
  const T* data;
  const i32* targets;
  const T* updates;
  T* output;
  i32* last_update;  // for each target
  Status* status;
  i64 rows, m, n, width;

  LW_DEVICE void run(i32 pass, i32, const Block& block) const {
    const i32 item = block.item();
    if (pass == 0) {
      if (item < rows * m) last_update[item] = -1;
    } else if (pass == 1) {
      if (item < rows * n && targets[item] >= 0) raise_to(&last_update[item / i32(n) * i32(m) + targets[item]], item);
    } else if (item < rows * m * width) {
      const i32 update = last_update[item / i32(width)];
      output[item] = update < 0 ? data[item] : updates[update * i32(width) + item % i32(width)];
    }
  }
};

// In `order`, the updates of one target are neighbours, in their own order.
template <typename T, typename Combine>
struct Accumulate {
  const T* data;
  const i32* targets;
  const T* updates;
  const i32* order;
  T* output;
  void* scratch;
  Status* status;
  i64 rows, m, n, width;

  LW_DEVICE void run(i32, i32, const Block& block) const {
    const i32 item = block.item();
    if (item >= rows * m * width) return;
    const i32 target = item / i32(width) % i32(m);
    const i32 first = item / i32(width) / i32(m) * i32(n);

    // With both ends known, the loads of several updates overlap.
    const i32 start = count_below(target, first, 0);
    const i32 end = count_below(target + 1, first, start);
    T total = data[item];
    LW_UNROLL_SOME for (i32 rank = start; rank < end; ++rank) {
      const i32 update = first + order[first + rank];
      total = narrow<T>(Combine::of(widen(total), widen(updates[update * i32(width) + item % i32(width)])));
    }
    output[item] = total;
  }

  // How many updates of the row that starts at `first` have a lower target; at least `count`.
  LW_DEVICE i32 count_below(i32 target, i32 first, i32 count) const {
    for (i32 end = i32(n); count < end;) {
      const i32 middle = count + (end - count) / 2;
      if (targets[first + order[first + middle]] < target) {
        count = middle + 1;
      } else {
        end = middle;
      }
    }
    return count;
  }
};

}  // namespace lw
