#include "device/host_constants.h"

#include "plan/plan.h"

namespace lw {

std::shared_ptr<const Executable> HostConstants::load(Device& device, plan::Plan&& plan, const std::string& name) {
  return device.load_plan(std::move(plan), name);
}

}  // namespace lw
