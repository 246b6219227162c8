#pragma once

#include "cuda/commons.h"
#include "cuda/program.h"
#include "device/device.h"

namespace lw::cuda {

// Its `run` takes a RunLane.
std::shared_ptr<const Executable> make_executable(std::shared_ptr<const Program> program,
                                                  std::shared_ptr<Commons> commons);

}  // namespace lw::cuda
