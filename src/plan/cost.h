#pragma once

#include "plan/binding.h"

namespace lw::plan {

// The least that a step must do, whichever kernel runs it.
struct Cost {
  double flops = 0;  // a multiply-add counts as two, and any other operation as one
  double bytes = 0;  // each operand read once, and the result written once
};

// `tables` are those of a packed batch, which say how much of its attention there is to compute.
Cost cost_of(const Plan& plan, const Step& step, const Sizes& sizes, std::span<const Tensor> tables);

}  // namespace lw::plan
