// Hopper's asynchronous matrix instruction, with the left operand in registers and the right in shared memory.
#pragma once

#include "hardware.cuh"

namespace lw {

LW_DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
LW_DEVICE void warpgroup_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
LW_DEVICE void warpgroup_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
LW_DEVICE void warpgroup_wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Rows of 128 bytes under the 128-byte swizzle, in groups of eight that lie 1024 bytes apart.
LW_DEVICE u64 tile_descriptor(const char* tile) {
  return u64(shared_address(tile) >> 4 & 0x3FFF) | u64(1) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}

// Keeps the compiler from reading a sum before warpgroup_wait.
LW_DEVICE void keep_after_wait(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
LW_DEVICE void keep_after_wait(i32& sum) { asm volatile("" : "+r"(sum)::"memory"); }

#define LW_TILE(kind, i) kind(c[i][0]), kind(c[i][1]), kind(c[i][2]), kind(c[i][3])
#define LW_TILES(kind, i) LW_TILE(kind, i), LW_TILE(kind, i + 1), LW_TILE(kind, i + 2), LW_TILE(kind, i + 3)
#define LW_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LW_NEXT_16 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LW_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right)
#define LW_WGMMA(kind, k_and_types, options)                                                        \
  if constexpr (kTiles == 4) {                                                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n32" k_and_types " {" LW_FIRST_16                 \
                 "}, {%16, %17, %18, %19}, %20, 1" options ";"                                      \
                 : LW_TILES(kind, 0)                                                                \
                 : LW_INPUTS);                                                                      \
  } else {                                                                                          \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64" k_and_types " {" LW_FIRST_16 ", " LW_NEXT_16 \
                 "}, {%32, %33, %34, %35}, %36, 1" options ";"                                      \
                 : LW_TILES(kind, 0), LW_TILES(kind, 4)                                             \
                 : LW_INPUTS);                                                                      \
  }

// 64 rows by kTiles * 8 columns, over 32 bytes of K. Each warp's share has mma.sync's layout.
template <typename T, int kTiles, typename Sum>
LW_DEVICE void warpgroup_multiply(Sum (*c)[4], const u32 (&a)[4], u64 right) {
  static_assert(kTiles == 4 || kTiles == 8);
  if constexpr (kSame<T, float>) {
    LW_WGMMA("+f", "k8.f32.tf32.tf32", ", 1, 1")
  } else if constexpr (kSame<T, f16>) {
    LW_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 0")
  } else if constexpr (kSame<T, bf16>) {
    LW_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 0")
  } else if constexpr (kSame<T, u8>) {
    LW_WGMMA("+r", "k32.s32.u8.s8", "")
  } else {
    LW_WGMMA("+r", "k32.s32.s8.s8", "")
  }
}

#undef LW_WGMMA
#undef LW_INPUTS
#undef LW_NEXT_16
#undef LW_FIRST_16
#undef LW_TILES
#undef LW_TILE

}  // namespace lw
