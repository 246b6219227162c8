#pragma once

#include "cuda/schedule.h"
#include "device/profile.h"

namespace lw::cuda {

// For the Profiler: it times the schedule's steps on random operands and a packed batch's tables, in memory from the
// budget.
StepTimer step_timer(std::shared_ptr<const Program> program, std::shared_ptr<const Schedule> schedule,
                     std::vector<Tensor> tables, std::shared_ptr<Budget> budget);

}  // namespace lw::cuda
