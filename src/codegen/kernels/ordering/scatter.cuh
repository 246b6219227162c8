// ir::Scatter.
#pragma once

#include "block.cuh"

namespace lw {

// The `count` elements, 1 or 4, that one thread moves.
template <typename T>
LW_DEVICE void copy_run(T* to, const T* from, i32 count) {
  if (count == 1) {
    *to = *from;
  } else {
    *reinterpret_cast<Pack<T, 4>*>(to) = *reinterpret_cast<const Pack<T, 4>*>(from);
  }
}

// One thread writes each element of the result, so it is that of a loop over the updates.
template <typename T>
struct Replace {
  const T* data;
  const i32* targets;
  const T* updates;
  T* output;
  i32* last_update;  // for each target
  Status* status;
  i64 rows, m, n, width;

  LW_DEVICE void run(const kernels::RoutinePass& pass, const Block& block) const {
    const i32 item = block.item();
    if (pass.number == 0) {
      if (item < rows * m) last_update[item] = -1;
    } else if (pass.number == 1) {
      if (item < rows * n && targets[item] >= 0) raise_to(&last_update[item / i32(n) * i32(m) + targets[item]], item);
    } else if (i64(item) * pass.argument < rows * m * width) {
      const i32 first = item * pass.argument, update = last_update[first / i32(width)];
      copy_run(output + first, update < 0 ? data + first : updates + update * i32(width) + first % i32(width),
               pass.argument);
    }
  }
};

// With atomics, in any order. T has 32 or 64 bits.
template <typename T, typename Combine>
struct Combining {
  const T* data;
  const i32* targets;
  const T* updates;
  T* output;
  void* scratch;
  Status* status;
  i64 rows, m, n, width;

  LW_DEVICE void run(const kernels::RoutinePass& pass, const Block& block) const {
    if (width % 4 == 0) {
      run<4>(pass, block, [&](T(&values)[4], i32 number) { load(values, updates + 4 * number); });
    } else {
      run<1>(pass, block, [&](T(&values)[1], i32 number) { values[0] = updates[number]; });
    }
  }

  // `get(values, number)` gives one of the updates' runs, of kRun elements each.
  template <i32 kRun, typename Get>
  LW_DEVICE void run(const kernels::RoutinePass& pass, const Block& block, Get get) const {
    const i32 item = block.item();
    if (pass.number == 0) {
      if (i64(item) * pass.argument < rows * m * width)
        copy_run(output + item * pass.argument, data + item * pass.argument, pass.argument);
    } else if (pass.number == 2) {
      through_shared_memory<kRun>(pass.argument, block, get);
    } else if (i64(item) * kRun < rows * n * width) {
      const i32 place = place_of(item * kRun);
      T values[kRun];
      get(values, item);
      if (place >= 0) combine_run(output + place, values);
    }
  }

  // Where the element at `position` among the updates goes; negative if it is dropped.
  LW_DEVICE i32 place_of(i32 position) const {
    const i32 update = position / i32(width), target = targets[update];
    return target < 0 ? -1 : (update / i32(n) * i32(m) + target) * i32(width) + position % i32(width);
  }

  template <i32 kRun>
  static LW_DEVICE void combine_run(T* place, const T (&values)[kRun]) {
#if LW_LEVEL >= 90
    if constexpr (kSame<T, float> && Combine::kAdds && kRun == 4) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(place), "f"(values[0]), "f"(values[1]),
                   "f"(values[2]), "f"(values[3])
                   : "memory");
      return;
    }
#endif
    LW_FOR(i, kRun) combine_into(place + i, values[i]);
  }

  // Atomics on a few addresses queue up, so each block combines its `share` of the updates first.
  template <i32 kRun, typename Get>
  LW_DEVICE void through_shared_memory(i32 share, const Block& block, Get get) const {
    T* const totals = static_cast<T*>(shared_memory());
    const i32 places = i32(rows * m * width);
    for (i32 i = block.thread; i < places; i += block.threads) totals[i] = Combine::identity();
    block.sync();
    const i64 end = op_min(i64(block.number + 1) * share, rows * n * width) / kRun;
    for (i64 number = i64(block.number) * share / kRun + block.thread; number < end; number += block.threads) {
      const i32 place = place_of(i32(number) * kRun);
      T values[kRun];
      get(values, i32(number));
      if (place >= 0) LW_FOR(i, kRun) combine_into(totals + place + i, values[i]);
    }
    block.sync();
    for (i32 i = block.thread; i < places; i += block.threads) {
      if (totals[i] != Combine::identity()) combine_into(output + i, totals[i]);
    }
  }

  static LW_DEVICE void combine_into(T* place, T value) {
#ifdef __CUDACC_RTC__
    if constexpr (Combine::kAdds && kIsReal<T>) {
      atomicAdd(place, value);
    } else if constexpr (sizeof(T) == 4) {
      combine_words(reinterpret_cast<u32*>(place), value);
    } else {
      combine_words(reinterpret_cast<u64*>(place), value);
    }
#else
    *place = Combine::of(*place, value);
#endif
  }

#ifdef __CUDACC_RTC__
  template <typename Word>
  static LW_DEVICE void combine_words(Word* place, T value) {
    if constexpr (Combine::kAdds) {
      atomicAdd(place, Word(value));
    } else {
      for (Word seen = *static_cast<volatile Word*>(place);;) {
        const Word expected = seen, wanted = bits_as<Word>(Combine::of(bits_as<T>(seen), value));
        if (wanted == expected || (seen = atomicCAS(place, expected, wanted)) == expected) return;
      }
    }
  }
#endif
};

// In `order`, the updates of one target are neighbours, in their own order. One thread folds them.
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

  LW_DEVICE void run(const kernels::RoutinePass&, const Block& block) const {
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
