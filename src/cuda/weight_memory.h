#pragma once

#include "cuda/pinned_pool.h"
#include "device/weight_store.h"

namespace lw::cuda {

std::unique_ptr<WeightMemory> make_weight_memory(const Gpu& gpu, std::shared_ptr<PinnedPool> pinned);

}  // namespace lw::cuda
