// ir::Fourier: Stockham's algorithm, on whole rows in shared memory.
#pragma once

#include "block.cuh"

namespace lw {

struct alignas(8) Complex {
  float real, imaginary;

  LW_DEVICE Complex operator+(Complex b) const { return {real + b.real, imaginary + b.imaginary}; }
  LW_DEVICE Complex operator-(Complex b) const { return {real - b.real, imaginary - b.imaginary}; }

  LW_DEVICE Complex operator*(Complex b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
};

// A block takes kRows rows. The radices multiply to kLength. With kPairing 2 the rows are real and twice that long, and
// two neighbouring samples make one point.
template <u32 kLength, u32 kPairing, u32 kRows, u32... kRadices>
struct Fourier {
  const float* signal;
  const Complex* turns;
  Complex* output;
  void* scratch;
  Status* status;
  i64 rows, samples, parts, bins;

  LW_DEVICE void run(const kernels::RoutinePass&, const Block& block) const {
    const u32 first = block.number * kRows, count = op_min(kRows, u32(rows) - first);
    auto* const buffer = static_cast<Complex*>(shared_memory());
    LW_UNROLL_SOME for (u32 i = block.thread; i < count * kLength; i += block.threads) {
      const u32 sample = i % kLength * kPairing, at = ((first + i / kLength) * u32(samples) + sample) * u32(parts);
      const bool has_second = kPairing == 2 ? sample + 1 < samples : sample < samples && parts == 2;
      buffer[i] = {sample < samples ? signal[at] : 0, has_second ? signal[at + 1] : 0};
    }
    const Complex* const spectra = transform<1, kRadices...>(buffer, buffer + kRows * kLength, count, block);
    block.sync();
    for (u32 i = block.thread; i < count * kLength; i += block.threads) {
      const u32 bin = i % kLength;
      Complex* const row = output + (first + i / kLength) * u32(bins);
      if constexpr (kPairing == 1) {
        if (bin < bins) row[bin] = spectra[i];
      } else {
        const Complex own = spectra[i], mirror = spectra[i - bin + (kLength - bin) % kLength];
        const Complex even{0.5f * (own.real + mirror.real), 0.5f * (own.imaginary - mirror.imaginary)};
        const Complex odd =
            Complex{0.5f * (own.imaginary + mirror.imaginary), 0.5f * (mirror.real - own.real)} * turns[bin];
        if (bin < bins) row[bin] = even + odd;
        if (bin + kLength < bins) row[bin + kLength] = even - odd;
      }
    }
  }

  LW_DEVICE Complex turn(u32 steps) const { return turns[steps * kPairing]; }

  // Joins transforms of kDone points into ones of kRadix times as many, and goes on with the other radices.
  template <u32 kDone, u32 kRadix, u32... kOthers>
  LW_DEVICE const Complex* transform(Complex* from, Complex* to, u32 count, const Block& block) const {
    constexpr u32 kButterflies = kLength / kRadix;
    block.sync();
    for (u32 i = block.thread; i < count * kButterflies; i += block.threads) {
      const u32 row = i / kButterflies * kLength, j = i % kButterflies, within = j % kDone;
      Complex points[kRadix];
      LW_FOR(q, kRadix) {
        points[q] = from[row + j + q * kButterflies];
        if (kDone > 1 && q > 0) points[q] = points[q] * turn(within * q * (kButterflies / kDone));
      }
      butterfly(points, to + row + (j - within) * kRadix + within, kDone);
    }
    if constexpr (sizeof...(kOthers) == 0) {
      return to;
    } else {
      return transform<kDone * kRadix, kOthers...>(to, from, count, block);
    }
  }

  template <u32 kRadix>
  LW_DEVICE void butterfly(const Complex (&x)[kRadix], Complex* to, u32 stride) const {
    if constexpr (kRadix == 2) {
      to[0] = x[0] + x[1];
      to[stride] = x[0] - x[1];
    } else if constexpr (kRadix == 4) {
      const float quarter = turn(kLength / 4).imaginary;
      const Complex odd = x[1] - x[3], turned{-quarter * odd.imaginary, quarter * odd.real};
      to[0] = (x[0] + x[2]) + (x[1] + x[3]);
      to[stride] = (x[0] - x[2]) + turned;
      to[2 * stride] = (x[0] + x[2]) - (x[1] + x[3]);
      to[3 * stride] = (x[0] - x[2]) - turned;
    } else {
      LW_FOR(p, kRadix) {
        Complex sum = x[0];
        LW_FOR(q, kRadix - 1)
        sum = sum + (p == 0 ? x[q + 1] : x[q + 1] * turn(p * (q + 1) % kRadix * (kLength / kRadix)));
        to[p * stride] = sum;
      }
    }
  }
};

}  // namespace lw
