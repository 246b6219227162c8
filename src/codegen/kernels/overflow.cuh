// Tells the host when a float32 value does not fit the float16 that stores it. Like scalar.cuh, it compiles on the
// host.
#pragma once

#include "scalar.cuh"

namespace lw {

// One thread's watch, which reports when it ends. Stores to one address queue up, so only kSampledBlocks to twice as
// many blocks say what magnitudes they saw.
template <u32 kSampledBlocks>
class OverflowWatch {
 public:
  template <typename Args>
  LW_DEVICE explicit OverflowWatch(const Args& args) : status_(args.status), slot_(u32(args.range_slot)) {}
  OverflowWatch(const OverflowWatch&) = delete;

  LW_DEVICE ~OverflowWatch() {
    auto& range = status_->ranges[slot_];
    if (residue_ != 0) status_->saw_non_finite = 1;
    if (largest_ > 65504.0f) status_->has_overflowed = range.has_overflow = 1;
    if (is_sampled() && largest_ > 0) (largest_ < 0x1p-14f ? range.has_subnormal : range.has_normal) = 1;
  }

  // For a value on its way to the kernel's output. Infinity fits: it becomes NaN here, which the maximum ignores.
  LW_DEVICE float narrowing(float x) {
    largest_ = fmaxf(largest_, fmaf(x, 0, fabsf(x)));
    return x;
  }

  // For a value that comes from a library, which stores infinity without a word. Only that, or NaN, times 0 is not 0.
  LW_DEVICE void inspect(float x) { residue_ += x * 0; }

  // For a model's output, which a stream's later work may read before the host hears of anything.
  template <typename T>
  LW_DEVICE T unless_overflowed(T x) const {
    return status_->has_overflowed != 0 ? T(bits_as<float>(0x7FC00000u)) : x;
  }

 private:
  static LW_DEVICE bool is_sampled() {
#ifdef __CUDACC_RTC__
    return (blockIdx.x & 0x7FFFFFFFu >> __clz(gridDim.x / kSampledBlocks | 1)) == 0;
#else
    return true;
#endif
  }

  Status* status_;
  u32 slot_;
  float largest_ = 0;
  float residue_ = 0;
};

}  // namespace lw
