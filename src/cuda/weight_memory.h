#pragma once

#include "cuda/gpu.h"
#include "device/weight_store.h"

namespace lw::cuda {

std::unique_ptr<WeightMemory> make_weight_memory(const Gpu& gpu);

}  // namespace lw::cuda
