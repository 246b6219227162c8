#pragma once

#include "base/evictable.h"
#include "device/device.h"

namespace lw::model {

// Loads the plans of one model. Their executables share one model's part of the reserve. Safe from any thread.
class PlanLoader {
 public:
  // Whether the model's large constants leave the host once the device holds them. `resident` gets one back, bit for
  // bit, from the stored weights, which therefore live as long as the constant does.
  enum class Constants : uint8_t { Evict, Stay };

  explicit PlanLoader(Constants constants = Constants::Evict, std::optional<OnDemand> on_demand = std::nullopt)
      : constants_(constants), on_demand_(on_demand) {}

  std::shared_ptr<const Executable> load(Device& device, plan::Plan&& plan, const std::string& name);

 private:
  const Constants constants_;
  const std::optional<OnDemand> on_demand_;
  std::mutex mutex_;  // guards what follows
  std::weak_ptr<const Charge> reserve_;
  std::vector<std::weak_ptr<Evictable>> restorable_;
};

}  // namespace lw::model
