#pragma once

#include "plan/plan.h"

namespace lw::plan {

// The epilogue that cuBLASLt and cuDNN offer: relu(result + residual + bias), each part optional.
struct LibraryEpilogue {
  std::optional<BufferId> bias;
  std::optional<BufferId> residual;
  bool relu = false;
};

// Nothing for any other epilogue, or for integers. cuBLASLt's GELU is the tanh approximation, so it is never used.
std::optional<LibraryEpilogue> as_library_epilogue(const Plan& plan, const Gemm& gemm);

// The biases that libraries need in another type, that of their GEMM's operands. Each stands once.
std::vector<std::pair<BufferId, DType>> converted_biases(const Plan& plan);

}  // namespace lw::plan
