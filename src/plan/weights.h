#pragma once

#include <functional>

#include "plan/plan.h"

namespace lw::plan {

// Computes the plan's weights, and hands each over as soon as it is ready: they never all exist at once on the host.
// A weight that the model file holds may be unaligned.
void prepare_weights(const Plan& plan, const std::function<void(BufferId, const Tensor&)>& take);

}  // namespace lw::plan
