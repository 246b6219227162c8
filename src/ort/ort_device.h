#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/precision.h"
#include "device/device.h"
#include "onnx/model.h"

namespace lw::ort {

struct DeviceOptions {
  std::string provider;  // empty for the CPU's
  std::string library;   // a path; empty to look for one
  std::vector<std::pair<std::string, std::string>> provider_options;
};

// It runs a whole model as one session.
class SessionDevice : public Device {
 public:
  virtual std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) = 0;
};

// Throws DeviceUnavailable where the library or the provider cannot be had, and InvalidArgument for a bad option.
std::shared_ptr<SessionDevice> open_device(const DeviceOptions& options);

}  // namespace lw::ort
