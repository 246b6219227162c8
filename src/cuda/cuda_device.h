#pragma once

#include <memory>

#include "device/device.h"

namespace lw::cuda {

// Throws DeviceUnavailable, with the reason, where there is no such GPU or no driver.
std::shared_ptr<Device> open_device(int ordinal);

}  // namespace lw::cuda
