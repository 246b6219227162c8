#pragma once

#include <memory>

#include "device/device.h"

namespace lw::reference {

// Runs the engine's plans with plain loops on the host.
std::shared_ptr<Device> open_device();

}  // namespace lw::reference
