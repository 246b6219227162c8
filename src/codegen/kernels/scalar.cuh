// Element types and the operations of ir/op.h. It includes nothing, so that NVRTC needs no headers, and it also
// compiles as host C++.
#pragma once

#ifdef __CUDACC_RTC__
#define LW_DEVICE __device__ __forceinline__
#define LW_UNROLL _Pragma("unroll")
#define LW_UNROLL_SOME _Pragma("unroll 4")
#define LW_ROLLED _Pragma("unroll 1")
#else
#include <math.h>
#define LW_DEVICE inline
#define LW_UNROLL
#define LW_UNROLL_SOME
#define LW_ROLLED
#endif

// The instructions for FP8 came with CUDA 12.4.
#define LW_HAS_FLOAT8 (LW_LEVEL >= 89 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1204)

#define LW_FOR(index, count) LW_UNROLL for (unsigned index = 0; index < (count); ++index)

namespace lw {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;
template <typename T>
inline constexpr bool kIsReal = kSame<T, float> || kSame<T, double>;
template <typename T>
inline constexpr bool kIsSigned = T(-1) < T(0);

template <bool kIsFirst, typename First, typename Second>
struct Choice {
  using Type = First;
};
template <typename First, typename Second>
struct Choice<false, First, Second> {
  using Type = Second;
};
template <bool kIsFirst, typename First, typename Second>
using Either = typename Choice<kIsFirst, First, Second>::Type;

template <typename To, typename From>
LW_DEVICE To bits_as(From x) {
  union {
    From from;
    To to;
  } both = {x};
  return both.to;
}

// Storage

#ifdef __CUDACC_RTC__
LW_DEVICE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
LW_DEVICE f16 to_f16(float x) {
  f16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
  return half;
}
#else
LW_DEVICE float widen(f16 x) { return static_cast<float>(bits_as<_Float16>(x)); }
LW_DEVICE f16 to_f16(float x) { return bits_as<f16>(static_cast<_Float16>(x)); }
#endif

LW_DEVICE float widen(bf16 x) { return bits_as<float>(u32(x.bits) << 16); }

LW_DEVICE float widen(e4m3 x) {
  const u32 magnitude = x.bits & 0x7F;
  return bits_as<float>(u32(x.bits & 0x80) << 24 | (magnitude == 0x7F ? 0x7FC00000 : magnitude << 20)) * 0x1p120f;
}

template <typename T>
LW_DEVICE T widen(T x) {
  return x;
}

LW_DEVICE bf16 to_bf16(float x) {
#if LW_LEVEL >= 80
  bf16 half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
  return half;
#else
  const u32 word = bits_as<u32>(x);
  return {u16(x != x ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16)};
#endif
}

// A finite value stays finite. The limit is NaN for any other, and the minimum ignores that.
template <typename Half>
LW_DEVICE float saturated(float x) {
  const float limit = fmaf(x, 0, kSame<Half, f16> ? 65504.0f : 0x1.FEp127f);
#if LW_LEVEL >= 86
  asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
#else
  return fabsf(x) > limit ? copysignf(limit, x) : x;
#endif
}

template <typename T>
inline constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;

template <typename T>
inline constexpr bool kIsByte = kSame<T, u8> || kSame<T, i8>;

template <typename Stored, bool kSaturate = false, typename T>
LW_DEVICE Stored narrow(T x) {
  if constexpr (kSame<Stored, f16>) {
    return to_f16(kSaturate ? saturated<f16>(x) : x);
  } else if constexpr (kSame<Stored, bf16>) {
    return to_bf16(kSaturate ? saturated<bf16>(x) : x);
  } else {
    return static_cast<Stored>(x);
  }
}

template <typename Half>
LW_DEVICE u32 narrow_pair(float low, float high) {
#if LW_LEVEL >= 80
  u32 pair;
  if constexpr (kSame<Half, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if constexpr (kSame<Half, bf16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return narrow<Half>(low).bits | u32(narrow<Half>(high).bits) << 16;
#endif
}

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T elements[kCount];
};

// Elements as they lie in memory. Held in whole words, they take no instruction until they are unpacked.
template <typename Stored, int kCount>
struct Fetched {
  using Raw = Pack<u32, sizeof(Stored) * kCount / 4>;

  LW_DEVICE void fetch(const Stored* from, bool is_needed) {
    raw = {};
#ifdef __CUDACC_RTC__
    if (is_needed) raw = *reinterpret_cast<const Raw*>(from);
#else
    if (is_needed) __builtin_memcpy(&raw, reinterpret_cast<const Raw*>(from), sizeof(raw));
#endif
  }

  template <typename T>
  LW_DEVICE void unpack(T (&values)[kCount]) const {
    const auto pack = bits_as<Pack<Stored, kCount>>(raw);
    LW_FOR(i, kCount) values[i] = static_cast<T>(widen(pack.elements[i]));
  }

  Raw raw;
};

// Into the L2 cache.
LW_DEVICE void prefetch_line([[maybe_unused]] const void* address) {
#ifdef __CUDACC_RTC__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

template <int kCount, typename T, typename Stored>
LW_DEVICE void load(T (&values)[kCount], const Stored* from, bool is_needed = true) {
  Pack<Stored, kCount> pack = {};
  if (is_needed) pack = *reinterpret_cast<const Pack<Stored, kCount>*>(from);
  LW_FOR(i, kCount) values[i] = static_cast<T>(widen(pack.elements[i]));
}

template <bool kSaturate, int kCount, typename T, typename Stored>
LW_DEVICE void store(Stored* to, const T (&values)[kCount]) {
#if LW_LEVEL >= 80
  if constexpr (kIsHalf<Stored> && kCount % 2 == 0) {
    const auto value = [&](u32 i) { return kSaturate ? saturated<Stored>(values[i]) : float(values[i]); };
    Pack<u32, kCount / 2> pairs;
    LW_FOR(i, kCount / 2) pairs.elements[i] = narrow_pair<Stored>(value(2 * i), value(2 * i + 1));
    *reinterpret_cast<Pack<u32, kCount / 2>*>(to) = pairs;
    return;
  }
#endif
  Pack<Stored, kCount> pack;
  LW_FOR(i, kCount) pack.elements[i] = narrow<Stored, kSaturate>(values[i]);
  *reinterpret_cast<Pack<Stored, kCount>*>(to) = pack;
}

// Conversions

#ifdef __CUDACC_RTC__
// Two floats as saturated bytes, below the two of `higher`. From sm_80 on, that is one instruction.
template <typename Byte>
LW_DEVICE u32 to_bytes(float low, float high, u32 higher) {
#define LW_PACK(type)                                                        \
  asm("{\n.reg .s32 a, b;\ncvt.rzi.s32.f32 a, %1;\ncvt.rzi.s32.f32 b, %2;\n" \
      "cvt.pack.sat." type ".s32.b32 %0, b, a, %0;\n}"                       \
      : "+r"(higher)                                                         \
      : "f"(low), "f"(high))
  if constexpr (kSame<Byte, u8>) LW_PACK("u8");
  if constexpr (kSame<Byte, i8>) LW_PACK("s8");
#undef LW_PACK
  return higher;
}
#endif

template <typename To, typename From>
LW_DEVICE To cast(From x) {
#ifdef __CUDACC_RTC__
  if constexpr (kSame<From, float> && kIsByte<To>) return To(to_bytes<To>(x, 0, 0));
#endif
  if constexpr (kSame<To, bool>) {
    return x != From(0);
  } else if constexpr (kIsReal<From> && !kIsReal<To>) {
    constexpr To kMost = To(~0ull >> (64 - 8 * sizeof(To) + kIsSigned<To>));
    constexpr To kLeast = kIsSigned<To> ? To(~kMost) : To(0);
    return x != x ? To(0) : x <= From(kLeast) ? kLeast : x >= From(kMost) ? kMost : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

// As a cast and a store of each.
template <int kCount, typename Byte>
LW_DEVICE void store_as_bytes(Byte* to, const float (&values)[kCount]) {
#ifdef __CUDACC_RTC__
  if constexpr (kCount % 4 == 0) {
    Pack<u32, kCount / 4> words;
    LW_FOR(i, kCount / 4) {
      const float* const x = values + 4 * i;
      words.elements[i] = to_bytes<Byte>(x[0], x[1], to_bytes<Byte>(x[2], x[3], 0));
    }
    *reinterpret_cast<Pack<u32, kCount / 4>*>(to) = words;
    return;
  }
#endif
  Byte bytes[kCount];
  LW_FOR(i, kCount) bytes[i] = cast<Byte>(values[i]);
  store<false>(to, bytes);
}

LW_DEVICE float op_from_float8(u8 code) { return widen(e4m3{code}); }

LW_DEVICE u8 op_to_float8(float x) {
#if LW_HAS_FLOAT8
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return u8(pair);
#else
  const float magnitude = fminf(fabsf(x), 448);
  const u32 bits = bits_as<u32>(magnitude);
  const u32 code =
      magnitude < 0x1p-6f ? u32(rintf(magnitude * 0x1p9f)) : ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3);
  return x != x ? 0x7F : u8(code | (bits_as<u32>(x) >> 24 & 0x80));
#endif
}

// round(x) + zero, wherever a byte holds that. Adding rounds at the full rate, and a conversion at an eighth of it.
LW_DEVICE float steps_from(float x, float zero) { return (x + 0x1.8p23f) + (zero - 0x1.8p23f); }

// x / scale, rounded as by a division, wherever a byte could tell.
LW_DEVICE float quotient_by(float x, float scale, float reciprocal) {
  const float near = x * reciprocal;
  return fabsf(near) < 1024 ? fmaf(fmaf(-near, scale, x), reciprocal, near) : near;
}

template <typename Half, typename From>
LW_DEVICE float round_to(From x) {
  return widen(narrow<Half>(static_cast<float>(x)));
}

// Operations. Integers wrap, and nothing is undefined.

#define LW_REAL(name, function)                                 \
  LW_DEVICE float op_##name(float x) { return function##f(x); } \
  LW_DEVICE double op_##name(double x) { return function(x); }
// clang-format off
LW_REAL(floor, floor) LW_REAL(ceil, ceil) LW_REAL(round, rint) LW_REAL(sqrt, sqrt) LW_REAL(abs, fabs)
LW_REAL(exp, exp) LW_REAL(expm1, expm1) LW_REAL(log, log) LW_REAL(log1p, log1p) LW_REAL(erf, erf)
LW_REAL(sin, sin) LW_REAL(cos, cos) LW_REAL(tan, tan) LW_REAL(asin, asin) LW_REAL(acos, acos) LW_REAL(atan, atan)
LW_REAL(sinh, sinh) LW_REAL(cosh, cosh) LW_REAL(tanh, tanh)
LW_REAL(asinh, asinh) LW_REAL(acosh, acosh) LW_REAL(atanh, atanh)
#undef LW_REAL

#define LW_OP(name, ...) template <typename T> LW_DEVICE T op_##name(T a, T b) { __VA_ARGS__ }
#define LW_TEST(name, test) template <typename T> LW_DEVICE bool op_##name(T a, T b) { return test; }
LW_OP(add, if constexpr (kIsReal<T>) return a + b; else return T(u64(a) + u64(b));)
LW_OP(sub, if constexpr (kIsReal<T>) return a - b; else return T(u64(a) - u64(b));)
LW_OP(mul, if constexpr (kIsReal<T>) return a * b; else return T(u64(a) * u64(b));)
LW_OP(div, if constexpr (kIsReal<T>) return a / b;
           else return b == T(0) ? T(0) : kIsSigned<T> && b == T(-1) ? T(0 - u64(a)) : T(a / b);)
LW_OP(rem, return b == T(0) ? T(0) : op_sub(a, op_mul(op_div(a, b), b));)
LW_OP(min, return a < b || a != a ? a : b;)
LW_OP(max, return a > b || a != a ? a : b;)
LW_OP(and, return T(a & b);)
LW_OP(or, return T(a | b);)
LW_OP(xor, return T(a ^ b);)
LW_OP(shift_left, return u64(b) < 64 ? T(u64(a) << u64(b)) : T(0);)
LW_OP(shift_right, if constexpr (kIsSigned<T>) return T(i64(a) >> (u64(b) < 63 ? u64(b) : 63));
                   else return u64(b) < 64 ? T(u64(a) >> u64(b)) : T(0);)
LW_TEST(equal, a == b)
LW_TEST(less, a < b)
LW_TEST(less_equal, a <= b)
#undef LW_OP
#undef LW_TEST
    // clang-format on

    LW_DEVICE float op_rem(float a, float b) {
  return fmodf(a, b);
}
#if LW_LEVEL >= 80
LW_DEVICE float op_min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
LW_DEVICE float op_max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
LW_DEVICE double op_rem(double a, double b) { return fmod(a, b); }
LW_DEVICE float op_pow(float a, float b) { return powf(a, b); }
LW_DEVICE double op_pow(double a, double b) { return pow(a, b); }
LW_DEVICE double op_sigmoid(double x) { return 1 / (1 + exp(-x)); }
LW_DEVICE bool op_not(bool x) { return !x; }

// To two units of the last place.
LW_DEVICE float power_of_two(float x) {
#ifdef __CUDACC_RTC__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

// Where 1 is added next, as in GELU, only the absolute error matters. This has half of erff's instructions, and is
// within 2e-7: a fit of log2(erfc(x)) / x, which goes on falling beyond 4.
LW_DEVICE float erf_beside_one(float x) {
  constexpr float kTerms[] = {-2.526149e-05f, 0.000287697127f, -0.00100839254f, -0.00150225463f,
                              0.0288318489f,  -0.148715958f,   -0.918373585f,   -1.62791109f};
  float power = kTerms[0];
  LW_FOR(i, 7) power = fmaf(power, fabsf(x), kTerms[i + 1]);
  return copysignf(1 - power_of_two(power * fabsf(x)), x);
}

// For results that are stored in 16 bits. Both are within 2e-5, a tenth of float16's rounding near 1.
LW_DEVICE float short_tanh(float x) {
#ifdef __CUDACC_RTC__
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

// A fit of atanh(erf(x)) / x, which goes on rising beyond 4.
LW_DEVICE float short_erf(float x) {
  constexpr float kTerms[] = {3.20976935e-05f, -0.000414082021f, -0.000499045119f, 0.102934409f, 1.12835795f};
  float factor = kTerms[0];
  LW_FOR(i, 4) factor = fmaf(factor, x * x, kTerms[i + 1]);
  return short_tanh(factor * x);
}

LW_DEVICE float op_sigmoid(float x) {
#ifdef __CUDACC_RTC__
  return __fdividef(1, 1 + __expf(-x));
#else
  return 1 / (1 + expf(-x));
#endif
}

template <typename T>
LW_DEVICE T op_pow(T a, T b) {
  u64 base = u64(a), exponent = u64(b), power = 1;
  if (kIsSigned<T> && i64(exponent) < 0) {
    if (base != 1 && base != ~0ull) return 0;
    exponent &= 1;
  }
  for (; exponent != 0; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return T(power);
}

template <typename T>
LW_DEVICE T op_neg(T x) {
  if constexpr (kIsReal<T>) {
    return -x;
  } else {
    return T(0 - u64(x));
  }
}

template <typename T>
LW_DEVICE T op_abs(T x) {
  return kIsSigned<T> && i64(x) < 0 ? op_neg(x) : x;
}

template <typename T>
LW_DEVICE T op_not(T x) {
  return T(~x);
}

template <typename T>
LW_DEVICE bool op_is_nan(T x) {
  return x != x;
}

// Indices

// Without a branch, so that the compiler computes equal quotients once.
template <typename T>
LW_DEVICE T floor_div(T a, T b) {
  const T divisor = b == 0 ? 1 : b, quotient = a / divisor - (kIsSigned<T> && a % divisor < 0 ? 1 : 0);
  return b == 0 ? 0 : quotient;
}

// Exact for a below 2^31, where `reciprocal` is 2^62 over the divisor, rounded up.
LW_DEVICE u32 times_reciprocal(u32 a, u64 reciprocal) {
  return u32((u64(a) * u32(reciprocal >> 32) + (u64(a) * u32(reciprocal) >> 32)) >> 30);
}

// As plan::Status.
struct Status {
  u64 failed_check;
  i64 index;
  u32 has_overflowed;
  u32 saw_non_finite;
  struct {
    u8 has_subnormal, has_normal, has_overflow;
  } ranges[512];
};

LW_DEVICE i32 checked_index(i64 index, i64 extent, bool is_reported, i64 check, Status* status) {
  const i64 wrapped = index < 0 ? index + extent : index;
  if (u64(wrapped) < u64(extent)) return i32(wrapped);
#ifdef __CUDACC_RTC__
  if (is_reported && atomicCAS(&status->failed_check, 0ull, u64(check + 1)) == 0) status->index = index;
#else
  if (is_reported && status->failed_check == 0) *status = {u64(check + 1), index};
#endif
  return wrapped < 0 || extent == 0 ? 0 : i32(extent - 1);
}

// For a kernel that needs no OverflowWatch.
struct NoWatch {
  template <typename Args>
  LW_DEVICE explicit NoWatch(const Args&) {}
};

LW_DEVICE void let_next_kernel_in() {
#if LW_LEVEL >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// With dependent launch, a kernel starts while the one before it still runs. Until this call it may read weights and
// nothing else. The next kernel is let in only afterwards, so that at most one waits on the multiprocessors.
LW_DEVICE void wait_for_inputs() {
#if LW_LEVEL >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  let_next_kernel_in();
}

}  // namespace lw
