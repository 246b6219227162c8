#pragma once

#include "base/evictable.h"
#include "device/device.h"

namespace lw {

// Keeps one model's large constants off the host while the device holds them. `resident` gets one back, bit for bit,
// from the stored weights, which therefore live as long as the constant does. Safe from any thread.
class HostConstants {
 public:
  // Device::load_plan, after which it evicts the constants that nobody reads.
  std::shared_ptr<const Executable> load(Device& device, plan::Plan&& plan, const std::string& name);

 private:
  std::mutex mutex_;  // guards what follows
  std::vector<std::weak_ptr<Evictable>> restorable_;
};

}  // namespace lw
