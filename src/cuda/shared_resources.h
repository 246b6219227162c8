#pragma once

#include "cuda/cuda_device.h"
#include "cuda/driver_memory.h"
#include "cuda/pinned_pool.h"
#include "cuda/stream_lanes.h"

namespace lw::cuda {

// What all the models of one runtime share. Safe from any thread; making it needs a Gpu::Scope.
struct SharedResources {
  SharedResources(Gpu& gpu, std::shared_ptr<Budget> budget, const DeviceOptions& options);

  Gpu& gpu;
  const std::shared_ptr<Budget> budget;
  const std::shared_ptr<DriverMemory> driver_memory;
  const std::shared_ptr<PinnedPool> pinned;
  const std::shared_ptr<StreamLanes> stream_lanes;

  // Those of the first lanes. They exist from the start, so that `warm` can build graphs for them.
  std::vector<std::shared_ptr<Arena>> first_arenas;

  const Graphs graphs;
  std::atomic<uint64_t> variants_compiled = 0;
  std::atomic<uint64_t> shapes_tuned = 0;
};

}  // namespace lw::cuda
