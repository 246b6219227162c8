// ir::BlockWeights, which stay packed until they are in registers.
#pragma once

#include "gemm/tile_loader.cuh"

namespace lw {

// kCount neighbouring weights of a row, which lie in one block.
template <typename Config, u32 kCount>
class PackedWeights {
  using T = typename Config::Element;
  static constexpr u32 kBits = Config::kBits, kAllBits = kCount * kBits, kChunk = 16 / sizeof(T);
  static constexpr u32 kWords = (kAllBits + 31) / 32;
  static constexpr bool kHasWholeZeros = kSame<typename Config::Zero, u8>;
  using Codes = Pack<Either<(kAllBits > 16), u32, Either<kAllBits == 16, u16, u8>>, kWords>;

 public:
  // Whether word i of a chunk has its weights i and i + 4, which one mask takes from the codes.
  static constexpr bool kIsInterleaved =
      kBits == 4 && kSame<T, f16> && kSame<typename Config::Scale, f16> && kHasWholeZeros;

  LW_DEVICE void fetch(const kernels::GemmParameters& p, u32 row, u32 k) {
    const u32 first = row * p.right.strides[2] + k;
    const Codes* const codes = static_cast<const Codes*>(p.right.data) + first / kCount;
    if constexpr (kWords == 4) {
      codes_ = load_once(codes, k < p.k);
    } else {
      codes_ = k < p.k ? *codes : Codes{};
    }
    scale_ = {};
    zero_ = {};
    if (k >= p.k) return;
    scale_ = static_cast<const typename Config::Scale*>(p.scales)[first / Config::kBlock];
    if constexpr (Config::kHasZeros) zero_ = static_cast<const typename Config::Zero*>(p.zeros)[first / Config::kBlock];
  }

  // A code is put in the last bits of 2^23, which is quicker than a conversion.
  template <u32 kTaken>
  LW_DEVICE void unpack(float (&values)[kTaken], u32 first = 0) const {
    const float offset = 0x1p23f + (kHasWholeZeros ? zero() : 0);
    LW_FOR(i, kTaken) {
      const u32 bit = (first + i) * kBits, code = u32(codes_.elements[bit / 32]) >> bit % 32 & ((1u << kBits) - 1);
      const float steps = bits_as<float>(0x4B000000u | code) - offset;
      values[i] = (kHasWholeZeros ? steps : steps - zero()) * widen(scale_);
    }
  }

  // 16 bytes of them, in the GEMM's type.
  LW_DEVICE void unpack_chunk(u32 (&words)[4], u32 chunk) const {
    if constexpr (kIsInterleaved) {
      // Likewise for 1,024, where a code's last bit is 1, and for 64, where its last bit is 1 if it lies four higher.
      const u32 zeros = (Config::kHasZeros ? u32(zero_) : 8) * 0x10001u, scales = scale_.bits * 0x10001u;
      LW_FOR(i, 4) {
        const u32 shift = i % 2 * 4, base = i % 2 == 0 ? 0x64006400u : 0x54005400u;
        asm("lop3.b32 %0, %1, %2, %3, 0xEA;\nsub.f16x2 %0, %0, %4;\nmul.rn.f16x2 %0, %0, %5;"
            : "=&r"(words[i])
            : "r"(codes_.elements[chunk] >> i / 2 * 8), "r"(0xF000Fu << shift), "r"(base), "r"(base + (zeros << shift)),
              "r"(scales));
      }
    } else {
      float values[kChunk];
      unpack(values, chunk * kChunk);
      LW_FOR(i, 4) {
        if constexpr (kIsHalf<T>) words[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
        if constexpr (!kIsHalf<T>) words[i] = bits_as<u32>(values[i]);
      }
    }
  }

 private:
  LW_DEVICE float zero() const { return Config::kHasZeros ? float(widen(zero_)) : float(1u << (kBits - 1)); }

  Codes codes_;
  typename Config::Scale scale_;
  typename Config::Zero zero_;
};

// In a TileLoader's place. Each step's weights are fetched while the one before is stored.
template <typename Config, u32 kThreads>
class PackedTileLoader {
 public:
  LW_DEVICE PackedTileLoader(const kernels::GemmParameters& p, const kernels::Operand&, u32, u32 first_row, u32)
      : p_(p), row_(first_row + threadIdx.x / 8) {}

  LW_DEVICE void load(char* tile, u32 step) {
    if (step != fetched_step_) fetch(step);
    LW_FOR(i, kCount) {
      float values[kChunk];
      fetched_[i].unpack(values);
      store<false>(reinterpret_cast<T*>(tile + swizzled(i * kRowStep + threadIdx.x / 8, threadIdx.x % 8)), values);
    }
    fetch(step + 1);
  }

  LW_DEVICE void deliver(char*) const {}
  LW_DEVICE void prefetch(u32, u32) const {}

 private:
  using T = typename Config::Element;
  static constexpr u32 kChunk = 16 / sizeof(T), kRowStep = kThreads / 8, kCount = Config::kColumns / kRowStep;

  LW_DEVICE void fetch(u32 step) {
    LW_FOR(i, kCount) fetched_[i].fetch(p_, min(row_ + i * kRowStep, p_.n - 1), (8 * step + threadIdx.x % 8) * kChunk);
    fetched_step_ = step;
  }

  const kernels::GemmParameters& p_;
  const u32 row_;
  u32 fetched_step_ = ~0u;
  PackedWeights<Config, kChunk> fetched_[kCount];
};

}  // namespace lw
