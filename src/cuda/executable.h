#pragma once

#include "cuda/program.h"
#include "cuda/stream_lanes.h"
#include "device/device.h"

namespace lw::cuda {

// Its `run` takes a RunLane.
std::shared_ptr<const Executable> make_executable(std::shared_ptr<const Program> program,
                                                  std::shared_ptr<StreamLanes> stream_lanes);

}  // namespace lw::cuda
