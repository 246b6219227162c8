// ir::BlockWeights, which stay packed until they are in registers.
#pragma once

#include "gemm/tile_loader.cuh"

namespace lw {

// kCount neighbouring weights of a row, which lie in one block.
template <typename Config, u32 kCount>
class PackedWeights {
 public:
  LW_DEVICE void fetch(const kernels::GemmParameters& p, u32 row, u32 k) {
    codes_ = {};
    scale_ = {};
    zero_ = {};
    if (k >= p.k) return;
    const u32 first = row * p.right.strides[2] + k;
    codes_ = static_cast<const Codes*>(p.right.data)[first / kCount];
    scale_ = static_cast<const typename Config::Scale*>(p.scales)[first / Config::kBlock];
    if constexpr (Config::kHasZeros) zero_ = static_cast<const typename Config::Zero*>(p.zeros)[first / Config::kBlock];
  }

  // A code is put in the last bits of 2^23, which is quicker than a conversion.
  LW_DEVICE void unpack(float (&values)[kCount]) const {
    constexpr bool kIsWhole = kSame<typename Config::Zero, u8>;
    const float zero = Config::kHasZeros ? float(widen(zero_)) : float(1u << (kBits - 1));
    const float offset = 0x1p23f + (kIsWhole ? zero : 0);
    LW_FOR(i, kCount) {
      const u32 code = u32(codes_ >> i * kBits) & ((1u << kBits) - 1);
      const float steps = bits_as<float>(0x4B000000u | code) - offset;
      values[i] = (kIsWhole ? steps : steps - zero) * widen(scale_);
    }
  }

 private:
  static constexpr u32 kBits = Config::kBits, kAllBits = kCount * kBits;
  using Codes = Either<(kAllBits > 16), Either<kAllBits == 64, u64, u32>, Either<kAllBits == 16, u16, u8>>;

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
