#include "cuda/shared_resources.h"

namespace lw::cuda {

SharedResources::SharedResources(Gpu& gpu, std::shared_ptr<Budget> budget, const DeviceOptions& options)
    : gpu(gpu),
      budget(std::move(budget)),
      driver_memory(std::make_shared<DriverMemory>(gpu, this->budget)),
      pinned(std::make_shared<PinnedPool>(gpu, options.pinned_budget)),
      stream_lanes(std::make_shared<StreamLanes>(gpu, this->budget)),
      graphs(options.graphs) {
  constexpr int kLanesForOneShape = 3;  // the scheduler never gives it more
  first_arenas.reserve(kLanesForOneShape);
  for (int i = 0; i < kLanesForOneShape; ++i) first_arenas.push_back(std::make_shared<Arena>(gpu, this->budget));
  this->budget->add_reclaimer(stream_lanes);
}

}  // namespace lw::cuda
