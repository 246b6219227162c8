// Kernels for fused maps, reductions and scans.
#pragma once

#include "codegen/kernels/parameters.cuh"
#include "codegen/loop_config.h"
#include "codegen/source.h"

namespace lw::codegen {

// With `has_slices`, its kernel takes a kernels::Slicing before its Args. For the host, it defines
// `void run(const Args&, Slicing)`, which does all the work of a pass.
Source generate_loop(const plan::Plan& plan, const plan::Kernel& kernel, const LoopConfig& config,
                     bool for_host = false);

// Defines `void prologue(PrologueArgs, Element* output, u32 row)`, which all of a block's `threads` call. Its output is
// the block's own.
Source generate_prologue(const plan::Plan& plan, const plan::Kernel& rows, int threads);

// Defines `void prologue(PrologueArgs, Element (&values)[lanes], u32 run)`, which gives a run of the map's results.
Source generate_map_prologue(const plan::Plan& plan, const plan::Kernel& map, int lanes);

// One launch.
struct LoopPass {
  kernels::Slicing slicing;
  int64_t blocks = 1;
};

// In order; none if the result is empty. There may be fewer slices than are asked for.
std::vector<LoopPass> passes_of(const plan::Plan& plan, const plan::Kernel& kernel, const LoopConfig& config,
                                std::span<const int64_t> sizes, int64_t slices = 1);

// By rule of thumb.
int64_t slices_to_fill(int multiprocessors, const plan::Kernel& kernel, const LoopConfig& config,
                       std::span<const int64_t> sizes);

}  // namespace lw::codegen
