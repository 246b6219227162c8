#pragma once

#include <memory>

#include "device/device.h"

namespace lw::cuda {

// When graphs are captured.
enum class Graphs : uint8_t { On, Load, Off };

struct DeviceOptions {
  size_t memory_budget = 0;
  size_t pinned_budget = size_t{2} << 30U;
  Graphs graphs = Graphs::On;
};

// Throws DeviceUnavailable, with the reason, where there is no such GPU or no driver.
std::shared_ptr<Device> open_device(int ordinal, const DeviceOptions& options = {});

}  // namespace lw::cuda
