#pragma once

#include "device/planned_executable.h"

namespace lw::model {

using LoadPlan = std::function<std::shared_ptr<const PlannedExecutable>(plan::Plan&&)>;

// What serves a plan's batches. Where it has a packed plan, requests whose lengths pass its guards share a queue, and
// a batch of unequal lengths takes that plan. Either is widened when it overflows.
std::shared_ptr<const Executable> load_with_packing(plan::Plan plan, const LoadPlan& load);

}  // namespace lw::model
