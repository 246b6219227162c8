// Groups that are joined have zeros for each other's channels. Infinity or NaN times zero is NaN, which must not reach
// another group, so sums that are NaN are made again from their own channels.
#pragma once

#include "hardware.cuh"

namespace lw {

template <typename Config>
LW_DEVICE float sum_in_own_group(const kernels::GemmParameters& p, u32 pixel, u32 filter) {
  using T = typename Config::Element;
  constexpr u32 kChannels = Config::kOwnChannels;
  const u32 own = filter % p.n / (p.n / Config::kJoinedGroups) * kChannels;
  u32 line = divide(pixel, p.x.results);
  const u32 image = divide(line, p.y.results);
  const T* const inputs =
      static_cast<const T*>(p.left.data) + (image * p.left.strides[0] + filter / p.n * p.channels.value + own);
  const T* const weights = static_cast<const T*>(p.right.data) + (filter * p.k + own);
  float sum = 0;
  LW_ROLLED for (u32 tap = 0; tap * p.channels.value < p.k; ++tap) {
    u32 x = tap;
    const u32 y = line * p.y.stride + divide(x, p.x.taps) * p.y.dilation - p.y.pad;
    x = pixel * p.x.stride + x * p.x.dilation - p.x.pad;
    LW_ROLLED for (u32 i = 0; i < kChannels && y < p.y.size && x < p.x.size; ++i) {
      sum +=
          widen(inputs[y * p.left.strides[1] + x * p.left.strides[2] + i]) * widen(weights[tap * p.channels.value + i]);
    }
  }
  return sum;
}

template <typename Config, u32 kWidth, typename Sum>
LW_DEVICE void keep_groups_apart(const kernels::GemmParameters& p, u32 pixel, u32 run, Sum* sums) {
  if constexpr (Config::kJoinedGroups > 1 && kSame<Sum, float>) {
    float all = sums[0];
    LW_FOR(i, kWidth - 1) all += sums[i + 1];
    if (all == all) return;
    LW_ROLLED for (u32 filter = run * kWidth; filter < (run + 1) * kWidth; ++filter) {
      LW_FOR(i, kWidth - 1) sums[i] = sums[i + 1];
      sums[kWidth - 1] = sum_in_own_group<Config>(p, pixel, filter);
    }
  }
}

}  // namespace lw
