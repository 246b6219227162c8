#pragma once

#include "cuda/program.h"
#include "cuda/shared_resources.h"
#include "device/device.h"

namespace lw::cuda {

// Its `run` takes a RunLane.
std::shared_ptr<const Executable> make_executable(std::shared_ptr<const Program> program,
                                                  std::shared_ptr<SharedResources> shared);

// For work on a caller's stream. Call the first before ours is made current, since the default stream is that of
// whichever context is.
void check_context_of(CUstream stream, const Gpu& gpu);
void check_not_pageable(const Tensor& tensor, std::string_view role, const std::string& name);

}  // namespace lw::cuda
