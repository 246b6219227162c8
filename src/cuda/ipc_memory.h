#pragma once

#include <span>

#include "base/tensor.h"

namespace lw::cuda {

// The first `bytes` of the allocation that another process has exported as `handle`. Throws InvalidArgument if there
// is none, or it is smaller.
Tensor open_ipc_memory(int ordinal, std::span<const std::byte> handle, size_t bytes);

}  // namespace lw::cuda
