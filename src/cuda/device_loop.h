// Runs a schedule round after round as one launch, with the graph's own while node. It needs a Gpu::Scope.
#pragma once

#include "codegen/kernels/parameters.cuh"
#include "cuda/schedule.h"
#include "device/rounds.h"

namespace lw::cuda {

// Whether the driver has such nodes, and one kernel can make all the moves between two rounds.
bool can_loop(const Program& program, const Rounds& rounds);

// The arena that a loop needs. The schedule calls no library.
size_t loop_arena_bytes(const Schedule& schedule);

// Gives the placement its loop, unless that has been tried. False if it has none.
bool build_loop(const Schedule& schedule, Placement& placement, DriverMemory& memory);

// The first round's inputs are in the arena. `progress` is pinned, or null.
void launch_loop(const Schedule& schedule, const Placement& placement, const Rounds& rounds,
                 kernels::LoopProgress* progress, CUstream stream);

// Waits until the ticket is ready, and meanwhile tells the loop when to stop.
void follow_loop(const Ticket& ticket, const std::function<bool()>& should_stop, kernels::LoopProgress& progress);

}  // namespace lw::cuda
