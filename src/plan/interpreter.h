// Runs a kernel on the host. It prepares weights for every device, and is the reference device's kernel.
#pragma once

#include <span>

#include "plan/binding.h"

namespace lw::plan {

// Where one run's data lies.
struct Frame {
  std::span<const int64_t> sizes;
  std::span<void* const> buffers;  // by id
  Status* status = nullptr;
};

// A GEMM's sum: int32 where its operands are integers, and float32 for all others.
union Sum {
  float real;
  int32_t integer;
};

// `accumulated` holds the body's Accumulator for each row and column.
void interpret(const Plan& plan, const Kernel& kernel, const Frame& frame, const Sum* accumulated = nullptr);

// Replaces the scores of rows [first_row, first_row + rows) by the score function's results.
void interpret_score(const Plan& plan, const Kernel& kernel, const Frame& frame, int64_t first_row, int64_t rows,
                     Sum* scores);

}  // namespace lw::plan
