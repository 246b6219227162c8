#pragma once

#include <memory>

#include "device/device.h"

namespace lw::ort {

// ONNX Runtime's CPU provider. Throws DeviceUnavailable, saying how to get the library, where it is not found.
std::shared_ptr<Device> open_cpu_device();

}  // namespace lw::ort
