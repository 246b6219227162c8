// The passes that sort long rows whole, a byte of the key at a time. For each byte, tiles count their digits, the
// counts are summed along each row, and the tiles move their entries in order.
#pragma once

#include "block.cuh"

namespace lw {

constexpr i32 kDigits = 256;

#ifdef __CUDACC_RTC__
constexpr i32 kWarpSize = 32;
#else
constexpr i32 kWarpSize = 1;
#endif

// Over a warp, inclusive.
LW_DEVICE i32 running_sum(i32 x, [[maybe_unused]] i32 lane) {
#ifdef __CUDACC_RTC__
  LW_UNROLL for (i32 distance = 1; distance < kWarpSize; distance *= 2) {
    const i32 before = __shfl_up_sync(~0u, x, distance);
    if (lane >= distance) x += before;
  }
#endif
  return x;
}

// Replaces each of `count` numbers by the sum of those before it, and gives the total. A whole warp calls it.
LW_DEVICE i32 sum_in_place(i32* numbers, i32 count, i32 lane) {
  const i32 share = (count + kWarpSize - 1) / kWarpSize, first = lane * share, end = op_min(first + share, count);
  i32 own = 0;
  LW_UNROLL_SOME for (i32 i = first; i < end; ++i) own += numbers[i];
  const i32 through = running_sum(own, lane);
  i32 before = through - own;
  LW_UNROLL_SOME for (i32 i = first; i < end; ++i) {
    const i32 number = numbers[i];
    numbers[i] = before;
    before += number;
  }
#ifdef __CUDACC_RTC__
  return __shfl_sync(~0u, through, kWarpSize - 1);
#else
  return through;
#endif
}

// Counts a warp's digits into `counts`, and gives the count that this thread's had before it. kDigits stands for none.
LW_DEVICE i32 take_place(i32* counts, i32 digit, [[maybe_unused]] i32 lane) {
#ifdef __CUDACC_RTC__
  u32 alike = ~0u;
  LW_FOR(bit, 9) {
    const u32 set = __ballot_sync(~0u, digit >> bit & 1);
    alike &= digit >> bit & 1 ? set : ~set;
  }
  const i32 rank = __popc(alike & ((1u << lane) - 1)), first = digit < kDigits ? counts[digit] : 0;
  __syncwarp();
  if (rank == 0 && digit < kDigits) counts[digit] = first + __popc(alike);
  __syncwarp();
  return first + rank;
#else
  return digit < kDigits ? counts[digit]++ : 0;
#endif
}

// `Rows` has n, read(byte, row, column) and write(byte, row, place, entry). A block has at most kWarps warps.
template <typename Rows, i32 kTile, i32 kWarps>
class RadixSort {
 public:
  // `counts` has, for each row and digit, an entry for each tile and then one for their total.
  LW_DEVICE RadixSort(const Rows& rows, i32* counts, i32 byte, const Block& block)
      : rows_(rows), counts_(counts), byte_(byte), block_(block), tiles_((i32(rows.n) + kTile - 1) / kTile) {}

  LW_DEVICE void count() const {
    LW_SHARED i32 own[kDigits];
    for (i32 digit = block_.thread; digit < kDigits; digit += block_.threads) own[digit] = 0;
    block_.sync();
    LW_UNROLL_SOME for (i32 i = block_.thread; i < kTile; i += block_.threads) {
      if (tile() * kTile + i < rows_.n) add_to(&own[rows_.read(byte_, row(), tile() * kTile + i).digit(byte_)], 1);
    }
    block_.sync();
    for (i32 digit = block_.thread; digit < kDigits; digit += block_.threads)
      counts_of(row(), digit)[tile()] = own[digit];
  }

  // A block for each kWarps digits of a row.
  LW_DEVICE void sum() const {
    for (i32 warp = block_.thread / kWarpSize; warp < kWarps; warp += block_.threads / kWarpSize) {
      i32* const counts = counts_of(0, block_.number * kWarps + warp);
      const i32 total = sum_in_place(counts, tiles_, lane());
      if (lane() == 0) counts[tiles_] = total;
    }
  }

  LW_DEVICE void move() const {
    constexpr i32 kOwnWarps = kWarpSize == 1 ? 1 : kWarps, kTurns = kTile / kOwnWarps / kWarpSize;
    LW_SHARED i32 by_warp[kOwnWarps][kDigits];
    LW_SHARED i32 starts[kDigits];
    const i32 warp = block_.thread / kWarpSize, first = tile() * kTile + warp * kTurns * kWarpSize + lane();
    decltype(rows_.read(0, 0, 0)) entries[kTurns];
    LW_FOR(turn, kTurns)
    entries[turn] = rows_.read(byte_, row(), op_min(first + i32(turn) * kWarpSize, i32(rows_.n) - 1));
    for (i32 digit = block_.thread; digit < kDigits; digit += block_.threads) {
      starts[digit] = counts_of(row(), digit)[tiles_];
      LW_FOR(other, kOwnWarps) by_warp[other][digit] = 0;
    }
    block_.sync();
    if (warp == 0) sum_in_place(starts, kDigits, lane());
    i32 places[kTurns];
    LW_FOR(turn, kTurns) {
      const bool is_there = first + i32(turn) * kWarpSize < rows_.n;
      places[turn] = take_place(by_warp[warp], is_there ? entries[turn].digit(byte_) : kDigits, lane());
    }
    block_.sync();
    for (i32 digit = block_.thread; digit < kDigits; digit += block_.threads) {
      i32 start = starts[digit] + counts_of(row(), digit)[tile()];
      LW_FOR(other, kOwnWarps) {
        const i32 count = by_warp[other][digit];
        by_warp[other][digit] = start;
        start += count;
      }
    }
    block_.sync();
    LW_FOR(turn, kTurns) {
      if (first + i32(turn) * kWarpSize < rows_.n)
        rows_.write(byte_, row(), by_warp[warp][entries[turn].digit(byte_)] + places[turn], entries[turn]);
    }
  }

 private:
  LW_DEVICE i32 row() const { return block_.number / tiles_; }
  LW_DEVICE i32 tile() const { return block_.number % tiles_; }
  LW_DEVICE i32 lane() const { return block_.thread % kWarpSize; }
  LW_DEVICE i32* counts_of(i32 row, i32 digit) const { return counts_ + (row * kDigits + digit) * (tiles_ + 1); }

  const Rows& rows_;
  i32* const counts_;
  const i32 byte_;
  const Block& block_;
  const i32 tiles_;
};

}  // namespace lw
