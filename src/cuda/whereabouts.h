// Questions about all the GPUs, which create no context on any.
#pragma once

#include <optional>

namespace lw::cuda {

// Throws DeviceUnavailable where there is no driver.
int count_gpus();

// Empty for host memory, pinned or not.
std::optional<int> gpu_holding(const void* address);

}  // namespace lw::cuda
