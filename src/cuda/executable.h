#pragma once

#include "cuda/program.h"
#include "cuda/shared_resources.h"
#include "device/planned_executable.h"

namespace lw::cuda {

// Its `run` takes a RunLane.
std::shared_ptr<const PlannedExecutable> make_executable(std::shared_ptr<const Program> program,
                                                         std::shared_ptr<SharedResources> shared);

// For work on a caller's stream. Call it before ours is made current, since the default stream is that of
// whichever context is.
void check_context_of(CUstream stream, const Gpu& gpu);

}  // namespace lw::cuda
