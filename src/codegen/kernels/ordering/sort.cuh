// ir::Sort. Pass 0 finds the first k of each tile in shared memory, as a sorted run. Every later pass merges kFanIn
// runs into one, of which it again keeps k. The pass that leaves one run for a row writes the result.
//
// Where much is wanted of many elements, the passes of radix_sort.cuh take their place, with negative numbers.
#pragma once

#include "ordering/radix_sort.cuh"

namespace lw {

// An unsigned number that is ordered as x is. Both zeros are equal, and NaN is the largest.
template <typename Key, typename T>
LW_DEVICE Key ordered_bits(T x) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (kIsReal<T>) {
    const Key bits = bits_as<Key>(x);
    return x != x ? ~Key(0) : x == 0 ? kSign : x < 0 ? ~bits : bits | kSign;
  } else {
    return kIsSigned<T> ? Key(x) ^ kSign : Key(x);
  }
}

// No two entries of a row are equal, since the position breaks ties.
template <typename Key>
struct Entry;

template <>
struct Entry<u32> {
  u64 bits;

  static LW_DEVICE Entry of(u32 key, i32 position) { return {u64(key) << 32 | u32(position)}; }
  LW_DEVICE i32 position() const { return i32(u32(bits)); }
  LW_DEVICE i32 digit(i32 byte) const { return u8(bits >> (32 + 8 * byte)); }
  LW_DEVICE bool precedes(Entry other) const { return bits < other.bits; }
};

template <>
struct alignas(16) Entry<u64> {
  u64 key;
  i64 place;

  static LW_DEVICE Entry of(u64 key, i32 position) { return {key, position}; }
  LW_DEVICE i32 position() const { return i32(place); }
  LW_DEVICE i32 digit(i32 byte) const { return u8(key >> 8 * byte); }
  LW_DEVICE bool precedes(Entry other) const { return key < other.key || (key == other.key && place < other.place); }
};

template <typename T, typename Key, bool kDescending, i32 kTile, i32 kFanIn>
struct Sort {
  const T* keys;
  i32* output;
  Entry<Key>* scratch;
  Status* status;
  i64 rows, n, k;

  // `argument` is a block's slots in pass 0, where a GPU has a thread for each two. Later it is a run's columns.
  LW_DEVICE void run(const kernels::RoutinePass& pass, const Block& block) const {
    if (pass.number == 0) {
      sort_tiles(pass.argument, block);
    } else if (pass.number > 0) {
      merge(pass.number, pass.argument, block.item());
    } else {
      const RadixSort<Sort, kTile, 8> radix(*this, reinterpret_cast<i32*>(scratch + 2 * rows * n), pass.argument,
                                            block);
      if (pass.number == -1) radix.count();
      if (pass.number == -2) radix.sum();
      if (pass.number == -3) radix.move();
    }
  }

  LW_DEVICE Key key_at(i32 row, i32 column) const {
    const Key key = ordered_bits<Key>(widen(keys[row * n + column]));
    return kDescending ? ~key : key;
  }

  // What the radix sort has before and after its passes for one byte.
  LW_DEVICE Entry<Key> read(i32 byte, i32 row, i32 column) const {
    return byte == 0 ? Entry<Key>::of(key_at(row, column), column) : scratch[(byte % 2 * rows + row) * n + column];
  }

  LW_DEVICE void write(i32 byte, i32 row, i32 place, Entry<Key> entry) const {
    if (byte + 1 < i32(sizeof(Key))) {
      scratch[((byte + 1) % 2 * rows + row) * n + place] = entry;
    } else if (place < k) {
      output[row * k + place] = entry.position();
    }
  }

  // Where a pass leaves a row's runs, one after the other. All but the last are equally long.
  LW_DEVICE Entry<Key>* runs_of(i32 pass, i32 row) const {
    return scratch + (pass % 2 * rows + row) * op_min(n, (n + kTile - 1) / kTile * k);
  }

  // Short rows share a block: each takes `span` of its slots, padded with entries that sort last.
  LW_DEVICE void sort_tiles(i32 slots, const Block& block) const {
    LW_SHARED Entry<Key> tile[kTile];
    i32 span = 1;
    while (span < n && span < kTile) span *= 2;
    const i32 tiles = i32((n + kTile - 1) / kTile);
    const i32 first = block.number * (slots / span);

    for (i32 slot = block.thread; slot < slots; slot += block.threads) {
      const i32 row = (first + slot / span) / tiles;
      const i32 column = (first + slot / span) % tiles * span + slot % span;
      tile[slot] = Entry<Key>::of(row < rows && column < n ? key_at(row, column) : ~Key(0), column);
    }
    block.sync();
    i32 kept = 1;
    while (kept < k && kept < span) kept *= 2;
    for (i32 size = 2; size <= kept; size *= 2) merge_bitonic(tile, slots, size, size, span, block);
    // Of an ascending and a descending run, the lesser at each place are the first half of both, and are bitonic.
    for (i32 gap = kept; gap < span; gap *= 2) {
      block.sync();
      for (i32 item = block.thread; item < slots / (2 * gap) * kept; item += block.threads) {
        const i32 low = (item & -kept) * (2 * gap / kept) + (item & kept - 1);
        if (tile[low + gap].precedes(tile[low])) tile[low] = tile[low + gap];
      }
      block.sync();
      merge_bitonic(tile, slots, kept, 2 * gap, span, block);
    }
    block.sync();

    for (i32 slot = block.thread; slot < slots; slot += block.threads) {
      const i32 row = (first + slot / span) / tiles;
      const i32 run = (first + slot / span) % tiles;
      const i32 rank = slot % span;
      if (row >= rows || rank >= k || run * span + rank >= n) continue;
      if (tiles == 1) {
        output[row * k + rank] = tile[slot].position();
      } else {
        runs_of(0, row)[run * op_min(i32(k), kTile) + rank] = tile[slot];
      }
    }
  }

  // Sorts the bitonic run of `size` that starts at each multiple of `pitch`: up and down in turn, and up if it is its
  // span's only one. Up to a distance of 32, a warp's pairs lie within its own 64 slots.
  static LW_DEVICE void merge_bitonic(Entry<Key>* tile, i32 slots, i32 size, i32 pitch, i32 span, const Block& block) {
    const i32 pairs = slots / pitch * size / 2, spread = pitch / size;
    for (i32 distance = size / 2; distance > 0; distance /= 2) {
      for (i32 pair = block.thread; pair < pairs; pair += block.threads) {
        const i32 packed = 2 * pair - (pair & (distance - 1)), low = (packed & -size) * spread + (packed & size - 1);
        const Entry<Key> a = tile[low];
        const Entry<Key> b = tile[low + distance];
        if (b.precedes(a) == (pitch == span || (low & pitch) == 0)) {
          tile[low] = b;
          tile[low + distance] = a;
        }
      }
      const i32 next_distance = distance > 1 ? distance / 2 : size;
      if (distance > 32 || next_distance > 32) {
        block.sync();
      } else {
        block.sync_warp();
      }
    }
  }

  // An entry's place in the merged run is the number of entries that precede it in the runs of its group.
  LW_DEVICE void merge(i32 pass, i32 covered, i32 item) const {
    const i32 length = op_min(i32(k), covered);
    const i32 runs = (i32(n) - 1) / covered + 1;
    const i32 entries = (runs - 1) * length + op_min(length, i32(n) - (runs - 1) * covered);
    const i32 row = item / entries;
    if (row >= rows) return;
    const Entry<Key>* from = runs_of(pass - 1, row);
    const Entry<Key> own = from[item % entries];
    const i32 group = item % entries / length / kFanIn;

    // The binary searches advance together, so that their loads overlap.
    i32 ends[kFanIn];
    i32 found[kFanIn];
    i64 rank = 0;
    LW_FOR(i, kFanIn) {
      found[i] = i32(op_min<i64>(i64(group * kFanIn + i32(i)) * length, entries));
      ends[i] = found[i] + op_min(length, entries - found[i]);
      rank -= found[i];
    }
    i32 step = 1;
    while (step <= length / 2) step *= 2;
    for (; step > 0; step /= 2) {
      Entry<Key> probed[kFanIn];
      LW_FOR(i, kFanIn) probed[i] = step <= ends[i] - found[i] ? from[found[i] + step - 1] : own;
      LW_FOR(i, kFanIn) found[i] += probed[i].precedes(own) ? step : 0;
    }
    LW_FOR(i, kFanIn) rank += found[i];

    if (rank >= k) return;
    if (runs <= kFanIn) {
      output[row * k + rank] = own.position();
    } else {
      runs_of(pass, row)[group * op_min(i32(k), covered * kFanIn) + rank] = own;
    }
  }
};

}  // namespace lw
