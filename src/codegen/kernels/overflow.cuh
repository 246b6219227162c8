// Tells the host when a float32 value does not fit the float16 that stores it. Like scalar.cuh, it compiles on the
// host.
#pragma once

#include "scalar.cuh"

namespace lw {

// One thread's watch, which reports when it ends.
class OverflowWatch {
 public:
  LW_DEVICE OverflowWatch(Status* status, u32 output) : status_(status), output_(output) {}
  OverflowWatch(const OverflowWatch&) = delete;

  LW_DEVICE ~OverflowWatch() {
    if (residue_ != 0) status_->saw_non_finite = 1;
    if (!has_overflowed_) return;
    status_->has_overflowed = 1;
    u32& word = status_->overflowed[output_ / 32 % 32];
#ifdef __CUDACC_RTC__
    atomicOr(&word, 1u << output_ % 32);
#else
    word |= 1u << output_ % 32;
#endif
  }

  // For a value on its way to the kernel's output. Infinity fits.
  LW_DEVICE float narrowing(float x) {
    has_overflowed_ |= fabsf(x) > 65504.0f && fabsf(x) <= 0x1.FFFFFEp127f;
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
  Status* status_;
  u32 output_;
  bool has_overflowed_ = false;
  float residue_ = 0;
};

}  // namespace lw
