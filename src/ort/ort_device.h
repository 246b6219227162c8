#pragma once

#include <memory>

#include "device/device.h"

namespace lw::ort {

class Library;

// ONNX Runtime's CPU provider. Throws DeviceUnavailable, saying how to get the library, where it is not found.
std::shared_ptr<Device> open_cpu_device();
std::shared_ptr<Device> open_cpu_device(const Library& library);

}  // namespace lw::ort
