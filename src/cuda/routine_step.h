#pragma once

#include "cuda/step.h"

namespace lw::cuda {

// `routine` must outlive the step.
std::unique_ptr<Step> make_routine_step(const Environment& environment, const plan::Routine& routine);

}  // namespace lw::cuda
