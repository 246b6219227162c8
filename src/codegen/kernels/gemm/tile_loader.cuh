// Brings 128 bytes of K for each row of a tile into shared memory.
#pragma once

#include "hardware.cuh"

namespace lw {

constexpr int kRowBytes = 128;

// A row's 16-byte chunks are permuted so that eight rows of one chunk fall in different banks. It is the layout that
// wgmma calls the 128-byte swizzle.
LW_DEVICE u32 swizzled(u32 row, u32 chunk) { return row * kRowBytes + (chunk ^ row % 8) * 16; }

// Each thread serves one chunk of every (kThreads / 8)th row. Rows past the end repeat the last one.
// With kAxes of space, the rows are those of a convolution's unfolded input, which is never written out.
template <typename T, int kRows, int kThreads, bool kAligned, u32 kAxes>
class TileLoader {
 public:
  static constexpr u32 kChunk = 16 / sizeof(T);
  static constexpr u32 kTileK = kRowBytes / sizeof(T);

  LW_DEVICE TileLoader(const kernels::GemmParameters& p, const kernels::Operand& operand, u32 start, u32 first_row,
                       u32 rows)
      : p_(p), operand_(operand) {
    LW_FOR(i, kCount) {
      u32 row = min(first_row + i * kRowStep + threadIdx.x / 8, rows - 1);
      if constexpr (kAxes > 0) {
        u32 y = divide(row, p.x.results);
        u32 image = divide(y, p.y.results);
        if constexpr (kAxes == 3) {
          const u32 volume = divide(image, p.z.results);
          front_[i] = image * p.z.stride - p.z.pad;
          image = volume * p.z.size + front_[i];
        }
        top_[i] = y * p.y.stride - p.y.pad;
        left_[i] = row * p.x.stride - p.x.pad;
        starts_[i] = start + image * operand.strides[0] + top_[i] * operand.strides[1] + left_[i] * operand.strides[2];
      } else {
        starts_[i] = start + row * operand.strides[2];
      }
    }
  }

  // Turing has no asynchronous copies, so there one step waits in registers until it is delivered.
  LW_DEVICE void load(char* tile, u32 step) {
    const u32 k = step * kTileK + threadIdx.x % 8 * kChunk;
    char* const to = tile + swizzled(threadIdx.x / 8, threadIdx.x % 8);
    if constexpr (kAligned) {
      visit_rows(k, [&](u32 i, const T* from, bool is_inside) {
        char* const chunk = to + i * kRowStep * kRowBytes;
        if constexpr (kHolds) {
          held_[i] = is_inside ? *reinterpret_cast<const uint4*>(from) : uint4{};
        } else {
          copy_async(chunk, from, is_inside);
        }
      });
    } else {
      LW_FOR(element, kChunk) {
        visit_rows(k + element, [&](u32 i, const T* from, bool is_inside) {
          reinterpret_cast<T*>(to + i * kRowStep * kRowBytes)[element] = is_inside ? *from : T{};
        });
      }
    }
  }

  LW_DEVICE void deliver(char* tile) const {
    if constexpr (kHolds) {
      LW_FOR(i, kCount)
      *reinterpret_cast<uint4*>(tile + swizzled(i * kRowStep + threadIdx.x / 8, threadIdx.x % 8)) = held_[i];
    }
  }

  LW_DEVICE void prefetch(u32 first_step, u32 end_step) const {
    for (u32 step = first_step + threadIdx.x % 8; step < end_step; step += 8) {
      visit_rows(step * kTileK, [](u32, const T* from, bool) { prefetch_to_l2(from); });
    }
  }

 private:
  static constexpr u32 kRowStep = kThreads / 8;
  static constexpr u32 kCount = kRows / kRowStep;
  static constexpr bool kHolds = LW_LEVEL < 80 && kAligned;
  static_assert(kRows % kRowStep == 0 && kRowStep % 8 == 0);

  template <typename Visit>
  LW_DEVICE void visit_rows(u32 k, Visit visit) const {
    const bool is_within_k = k < p_.k;
    u32 z = 0, y = 0, x = 0;
    if constexpr (kAxes > 0) {
      x = divide(k, p_.channels);
      y = divide(x, p_.x.taps);
      if constexpr (kAxes == 3) z = divide(y, p_.y.taps) * p_.z.dilation;
      y *= p_.y.dilation;
      x *= p_.x.dilation;
      k += z * operand_.strides[0] + y * operand_.strides[1] + x * operand_.strides[2];
    }
    LW_FOR(i, kCount) {
      bool is_inside = is_within_k;
      if constexpr (kAxes > 0) is_inside = is_inside && top_[i] + y < p_.y.size && left_[i] + x < p_.x.size;
      if constexpr (kAxes == 3) is_inside = is_inside && front_[i] + z < p_.z.size;
      visit(i, static_cast<const T*>(operand_.data) + i32(is_inside ? starts_[i] + k : 0), is_inside);
    }
  }

  const kernels::GemmParameters& p_;
  const kernels::Operand& operand_;
  // Unsigned, so a position in the padding wraps: it compares as outside, and sums come back into range.
  u32 starts_[kCount];
  u32 front_[kCount];
  u32 top_[kCount];
  u32 left_[kCount];
  uint4 held_[kCount];
};

}  // namespace lw
