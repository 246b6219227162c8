// The instructions that differ between generations. LW_LEVEL is the newest generation whose features may be used.
#pragma once

#include "parameters.cuh"
#include "scalar.cuh"

namespace lw {

using kernels::Divisor;

enum class Math {
  Fma,        // ordinary float32 arithmetic
  Split,      // float32's digits from three TF32 products, of each operand's nearest TF32 and of what that leaves
  Warp,       // mma.sync: TF32 for float, or the 16-bit or 8-bit type
  Warpgroup,  // wgmma, on sm_90a
};

// Gives the quotient and leaves the remainder in x.
LW_DEVICE u32 divide(u32& x, const Divisor& divisor) {
  const u32 quotient = u32(u64(x) * divisor.multiplier >> divisor.shift);
  x -= quotient * divisor.value;
  return quotient;
}

LW_DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Copies 16 bytes to shared memory, or zeros. Before sm_80 the copy is done on return.
LW_DEVICE void copy_async(char* to, const void* from, bool is_inside) {
#if LW_LEVEL >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(is_inside ? 16 : 0));
#else
  *reinterpret_cast<uint4*>(to) = is_inside ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

LW_DEVICE void commit_copies() {
#if LW_LEVEL >= 80
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits for all but this thread's latest kPending groups.
template <int kPending>
LW_DEVICE void wait_for_copies() {
#if LW_LEVEL >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

LW_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// 16 bytes of weights, or zeros. They leave L1 to what is read again.
LW_DEVICE Pack<u32, 4> load_once(const void* from, bool is_needed) {
  Pack<u32, 4> x = {};
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.u32 p, %5, 0;\n@p ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];\n}"
      : "+r"(x.elements[0]), "+r"(x.elements[1]), "+r"(x.elements[2]), "+r"(x.elements[3])
      : "l"(from), "r"(u32(is_needed)));
  return x;
}

// Four matrices of 8 rows of 16 bytes; lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTransposed = false>
LW_DEVICE void load_matrices(u32 (&x)[4], const char* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(row)));
  }
}

// Tensor cores truncate a float to TF32, and that bias would add up over a network's layers.
template <typename T>
LW_DEVICE u32 rounded(u32 bits) {
  if constexpr (kSame<T, float>) {
#if LW_LEVEL >= 90
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bits_as<float>(bits)));
#elif LW_LEVEL >= 80
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bits_as<float>(bits)));
#endif
  }
  return bits;
}

// Undoes pack_tf32 of base/tf32.h.
LW_DEVICE u32 unpacked(u32 bits) { return (bits & ~0x1FFFu) + u32(i32(bits << 20) >> 19); }

// A 16 by 8 tile, over 32 bytes of K.
template <typename T>
LW_DEVICE void warp_multiply(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define LW_MMA(shape_and_types)                                                                                  \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if LW_LEVEL >= 80
  if constexpr (kSame<T, float>) LW_MMA("m16n8k8.row.col.f32.tf32.tf32");
  if constexpr (kSame<T, f16>) LW_MMA("m16n8k16.row.col.f32.f16.f16");
  if constexpr (kSame<T, bf16>) LW_MMA("m16n8k16.row.col.f32.bf16.bf16");
#else
  static_assert(kSame<T, f16>, "Turing's tensor cores take float16 only");
  LW_FOR(half, 2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
#undef LW_MMA
}

// FP8's tensor cores keep only about 14 bits of their sums, so these are added outside them. Other cards, and the
// precision fp32, widen the codes to float16, which holds each exactly. Both operands then have K in the same other
// order.
template <>
LW_DEVICE void warp_multiply<e4m3>(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if LW_HAS_FLOAT8 && !LW_WIDENS_FLOAT8
  float sums[4];
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, "
      "%10, %10};"
      : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "f"(0.0f));
  LW_FOR(i, 4) c[i] += sums[i];
#else
  const auto odd_bytes = [](u32 codes) {
    const u32 magnitudes = codes >> 1 & 0x3F803F80, nans = magnitudes + 0x00800080 & 0x40004000;
    u32 pair = codes & 0x80008000 | magnitudes | nans;
    asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00));  // by 256
    return pair;
  };
  LW_FOR(half, 2) {
    const u32 top = a[2 * half], bottom = a[2 * half + 1], b = half == 0 ? b0 : b1;
    warp_multiply<f16>(c, {odd_bytes(top << 8), odd_bytes(bottom << 8), odd_bytes(top), odd_bytes(bottom)},
                       odd_bytes(b << 8), odd_bytes(b));
  }
#endif
}

// The same for float32 that is not rounded. Tensor cores truncate their sums, so these are added outside them.
template <typename T>
LW_DEVICE void split_multiply(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  const auto rest = [](u32 x) { return bits_as<u32>(bits_as<float>(x) - bits_as<float>(rounded<T>(x))); };
  u32 high[4], low[4];
  LW_FOR(i, 4) high[i] = rounded<T>(a[i]), low[i] = rest(a[i]);
  float large[4] = {}, small[4] = {};
  warp_multiply<T>(large, high, rounded<T>(b0), rounded<T>(b1));
  warp_multiply<T>(small, low, rounded<T>(b0), rounded<T>(b1));
  warp_multiply<T>(small, high, rest(b0), rest(b1));
  // What an infinity leaves is NaN.
  LW_FOR(i, 4) c[i] += large[i] + (small[i] - small[i] == 0 ? small[i] : 0);
}

// The same for 8-bit integers. T is the left operand's type, and the right one is signed.
template <typename T>
LW_DEVICE void warp_multiply(i32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if LW_LEVEL >= 80
#define LW_MMA(left)                                                            \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." left                             \
      ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#define LW_MMA(left)                                                                           \
  LW_FOR(i, 4) {                                                                               \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." left ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
        : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])                                           \
        : "r"(a[i]), "r"(i < 2 ? b0 : b1));                                                    \
  }
#endif
  if constexpr (kSame<T, u8>) {
    LW_MMA("u8")
  } else {
    LW_MMA("s8")
  }
#undef LW_MMA
}

// Adds left times right transposed to a warp's accumulators, over 32 bytes of K. Both paths keep mma.sync's
// layout: lane i holds rows i / 4 and i / 4 + 8, and columns 2 * (i % 4) and the next, of each 16 by 8 tile.
// left(row, half) and right(column, half) give the address of 16 bytes in shared memory. With kIsRightTf32, the right
// operand is weights that were rounded or packed when they were loaded.
template <typename T, Math kMath, bool kIsRightTf32, typename Sum, int kM, int kN, typename Left, typename Right>
LW_DEVICE void multiply_step(Sum (&c)[kM][kN][4], Left left, Right right) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kMath == Math::Fma) {
    constexpr int kTileK = 16 / sizeof(T);
    LW_FOR(half, 2) {
      float a[2 * kM][kTileK];
      LW_FOR(m, 2 * kM) load(a[m], reinterpret_cast<const T*>(left(8 * m + lane / 4, half)));
      LW_FOR(n, 2 * kN) {
        float b[kTileK];
        load(b, reinterpret_cast<const T*>(right(n / 2 * 8 + lane % 4 * 2 + n % 2, half)));
        LW_FOR(m, 2 * kM) LW_FOR(k, kTileK) c[m / 2][n / 2][m % 2 * 2 + n % 2] += a[m][k] * b[k];
      }
    }
  } else {
    u32 a[kM][4];
    LW_FOR(m, kM) {
      load_matrices(a[m], left(16 * m + lane % 16, lane / 16));
      if constexpr (kMath != Math::Split) LW_FOR(i, 4) a[m][i] = rounded<T>(a[m][i]);
    }
    LW_FOR(pair, kN / 2) {
      u32 b[4];
      load_matrices(b, right(16 * pair + lane / 16 * 8 + lane % 8, lane / 8 % 2));
      if constexpr (kMath == Math::Split) {
        if constexpr (kIsRightTf32) LW_FOR(i, 4) b[i] = unpacked(b[i]);
        LW_FOR(m, kM) LW_FOR(n, 2) split_multiply<T>(c[m][2 * pair + n], a[m], b[2 * n], b[2 * n + 1]);
      } else {
        if constexpr (!kIsRightTf32) LW_FOR(i, 4) b[i] = rounded<T>(b[i]);
        LW_FOR(m, kM) LW_FOR(n, 2) warp_multiply<T>(c[m][2 * pair + n], a[m], b[2 * n], b[2 * n + 1]);
      }
    }
  }
}

#if LW_LEVEL >= 90
LW_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
LW_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Says only that this thread has finished reading, so it need not wait for its stores.
LW_DEVICE void cluster_leave() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster.
template <typename T>
LW_DEVICE const T* in_block(const T* pointer, u32 block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(block));
  return pointer;
}
#endif

}  // namespace lw
