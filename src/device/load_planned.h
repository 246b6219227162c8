#pragma once

#include "device/device.h"

namespace lw {

// Loads a whole model on a device that runs plans. Where lowering has tied sizes together, the first request that
// really broadcasts one against another loads a second plan, with weights of its own.
// It completes the signature of `model` with what lowering shows of its outputs.
std::shared_ptr<const Executable> load_planned(const std::shared_ptr<Device>& device, onnx::Model& model,
                                               Precision precision);

}  // namespace lw
