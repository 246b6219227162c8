#include "device/dropped_bits.h"

#include <algorithm>

#include "base/half.h"
#include "base/parallel.h"
#include "base/tf32.h"
#include "plan/rearrange.h"

namespace lw {
namespace {

constexpr size_t kShareElements = size_t{1} << 18U;
constexpr uint32_t kWordBits = 32;

// Added to a difference, so that it is not negative.
constexpr uint32_t bias_for(uint32_t width) { return ((1U << width) - 1) / 2; }

float through_packed_tf32(float value) { return unpack_tf32(pack_tf32(value)); }

template <typename Narrow>
float through(float value) {
  return static_cast<float>(Narrow(plan::saturated<Narrow>(value)));
}

}  // namespace

DroppedBits::DroppedBits(const Tensor& exact, plan::Rounding rounding)
    : count_(exact.count()), shares_((count_ + kShareElements - 1) / kShareElements) {
  const auto* elements = static_cast<const std::byte*>(exact.data);
  switch (rounding) {
    case plan::Rounding::PackedTf32: compare<through_packed_tf32, 1>(elements); break;
    case plan::Rounding::Tf32: compare<round_to_tf32, 13>(elements); break;
    case plan::Rounding::Float16: compare<through<Half>, 13>(elements); break;
    case plan::Rounding::BFloat16: compare<through<BHalf>, 16>(elements); break;
    case plan::Rounding::None: break;
  }
}

// A block of 32 elements fills kWidth words.
template <float (*kRound)(float), uint32_t kWidth>
void DroppedBits::compare(const std::byte* exact) {
  width_ = kWidth;
  parallel_for(shares_.size(), [&](size_t part) {
    const size_t count = std::min(kShareElements, count_ - part * kShareElements);
    std::vector<uint32_t> words((count + kWordBits - 1) / kWordBits * kWidth);
    uint32_t* word = words.data();
    uint32_t changed = 0;
    for (uint32_t first = 0; first < count; first += kWordBits) {
      std::array<uint32_t, kWordBits> bits{};
      std::memcpy(bits.data(), exact + 4 * (part * kShareElements + first),
                  4 * std::min<size_t>(kWordBits, count - first));
      uint64_t pending = 0;
#pragma GCC unroll 32
      for (uint32_t i = 0; i < kWordBits; ++i) {
        const uint32_t difference = bits[i] - std::bit_cast<uint32_t>(kRound(std::bit_cast<float>(bits[i])));
        const uint32_t biased = difference + bias_for(kWidth);
        changed |= difference;
        if (biased >> kWidth != 0) shares_[part].outliers.emplace_back(first + i, bits[i]);
        pending |= uint64_t{biased % (1U << kWidth)} << (i * kWidth % kWordBits);
        if (i * kWidth % kWordBits + kWidth < kWordBits) continue;
        *word++ = static_cast<uint32_t>(pending);
        pending >>= kWordBits;
      }
    }
    if (changed != 0) shares_[part].differences = std::move(words);
  });
}

size_t DroppedBits::bytes() const {
  size_t total = 0;
  for (const Share& share : shares_) total += 4 * share.differences.size() + 8 * share.outliers.size();
  return total;
}

void DroppedBits::put_back(std::byte* elements) const {
  parallel_for(shares_.size(), [&](size_t part) {
    const auto& [words, outliers] = shares_[part];
    std::byte* const start = elements + 4 * part * kShareElements;
    const size_t count = words.empty() ? 0 : std::min(kShareElements, count_ - part * kShareElements);
    for (size_t i = 0; i < count; ++i) {
      const size_t at = i * width_;
      const uint64_t pair = words[at / kWordBits] | uint64_t{words[(at + width_ - 1) / kWordBits]} << kWordBits;
      uint32_t bits = 0;
      std::memcpy(&bits, start + 4 * i, 4);
      bits += (pair >> at % kWordBits) % (1U << width_) - bias_for(width_);
      std::memcpy(start + 4 * i, &bits, 4);
    }
    for (const auto& [position, bits] : outliers) std::memcpy(start + size_t{4} * position, &bits, 4);
  });
}

Tensor values_of(const Tensor& weight, plan::Rounding rounding) {
  if (rounding == plan::Rounding::Tf32) return weight;
  Tensor values = Tensor::allocate(DType::Float32, weight.shape);
  const auto convert = [&]<typename Stored>(Stored, auto to_float) {
    const auto* first = static_cast<const Stored*>(weight.data);
    std::transform(first, first + weight.count(), static_cast<float*>(values.data), to_float);
  };
  const auto widen = [](auto half) { return static_cast<float>(half); };
  if (rounding == plan::Rounding::PackedTf32) convert(float{}, unpack_tf32);
  if (rounding == plan::Rounding::Float16) convert(Half{}, widen);
  if (rounding == plan::Rounding::BFloat16) convert(BHalf{}, widen);
  return values;
}

}  // namespace lw
