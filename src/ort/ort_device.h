#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/device.h"

namespace lw::ort {

struct DeviceOptions {
  std::string provider;  // empty for the CPU's
  std::string library;   // a path; empty to look for one
  std::vector<std::pair<std::string, std::string>> provider_options;
};

// Throws DeviceUnavailable where the library or the provider cannot be had, and InvalidArgument for a bad option.
std::shared_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace lw::ort
