// A plan at one request's sizes.
#pragma once

#include <span>
#include <vector>

#include "base/error.h"
#include "plan/plan.h"

namespace lw::plan {

using Sizes = std::vector<int64_t>;

// What kernels report of a run.
struct Status {
  // Which magnitudes were narrowed into a buffer. Only a sample of the values reports the first two.
  struct Range {
    uint8_t has_subnormal = 0;
    uint8_t has_normal = 0;
    uint8_t has_overflow = 0;

    bool misses_float16() const { return has_overflow != 0 || (has_subnormal != 0 && has_normal == 0); }
  };

  int64_t failed_check = 0;  // the first, by its number plus one
  int64_t index = 0;         // that it found out of range
  uint32_t has_overflowed = 0;
  uint32_t saw_non_finite = 0;  // in a buffer that may hide an overflow
  std::array<Range, kRangeSlots> ranges{};

  bool calls_for_float32(const Buffer& buffer) const {
    return buffer.may_overflow() && ranges[buffer.range_slot].misses_float16();
  }
};

// How much of its Status a run of the plan may write.
size_t status_bytes(const Plan& plan);

// A run's results are void, since a value overflowed float16, or all of a tensor's vanished in it.
struct Overflow : Error {
  explicit Overflow(const Status& found);
  Status status;
};

// The room that a buffer takes: each starts on a 256-byte boundary, as libraries want.
constexpr size_t aligned_size(size_t bytes) { return bytes == 0 ? 256 : (bytes + 255) / 256 * 256; }

// The arena holds the inputs, the status, the outputs, then the intermediates: so one copy takes the inputs up and
// clears the status, and one brings status and outputs down.
struct Binding {
  Sizes sizes;
  std::vector<Shape> output_shapes;
  std::vector<size_t> offsets;    // by buffer; constants have none
  std::vector<uint8_t> branches;  // by step; see concurrency.h
  size_t status_offset = 0;
  size_t outputs_end = 0;
  size_t arena_bytes = 0;
  double microseconds = 0;  // a rough figure for all the work, without launches
};

// The free sizes of one request, from its inputs' shapes. Throws InvalidInput where inputs disagree on one.
Sizes sizes_of(const Plan& plan, std::span<const Tensor> inputs);

// Throws InvalidInput where the sizes break a requirement, and Unsupported where a tensor is too large.
Binding bind(const Plan& plan, Sizes sizes);

// Throws Overflow or InvalidInput if the status holds one.
void throw_if_failed(std::span<const ir::IndexCheck> checks, const Sizes& sizes, const Status& status);

}  // namespace lw::plan
