// Matmul, convolution and attention as plain loops, in float32 or int32 whatever the stored type. With
// `emulates_tf32`, they first round what a GPU's tensor cores would.
#pragma once

#include <functional>
#include <vector>

#include "plan/interpreter.h"

namespace lw::reference {

// The sums before its epilogue, row-major.
std::vector<plan::Sum> multiply(const plan::Plan& plan, const plan::Gemm& gemm, const plan::Frame& frame,
                                bool emulates_tf32);

// Applies the score function in place to the scores of `rows` rows from `first_row`.
using ScoreFunction = std::function<void(int64_t first_row, int64_t rows, plan::Sum* scores)>;

void attend(const plan::Plan& plan, const plan::Attention& attention, const plan::Frame& frame, bool emulates_tf32,
            const ScoreFunction& score);

}  // namespace lw::reference
