#include "model/engine.h"

#include "reference/reference_device.h"

namespace lw::model {

Engine Engine::for_plans() const {
  constexpr size_t kMostQueued = 32;
  if (device->traits().runs_plans) return *this;
  const std::shared_ptr<Device> host = reference::open_device();
  const auto lanes = static_cast<size_t>(host->traits().default_lanes);
  return {host, std::make_shared<Scheduler>(host, Scheduler::Limits{lanes, kMostQueued})};
}

}  // namespace lw::model
