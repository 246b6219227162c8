#pragma once

#include <memory>
#include <string>

#include "runtime/model.h"
#include "runtime/options.h"

namespace lw {

// A device, and the scheduler that all its models share. Safe from any thread.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options);

  const std::string& device_name() const { return device_name_; }

  Model load(const onnx::Model& file, const ModelOptions& options) const;
  Tensor allocate(Memory memory, DType dtype, const Shape& shape) const {
    return device_->allocate(memory, dtype, shape);
  }

 private:
  std::shared_ptr<Device> device_;
  std::string device_name_;
  std::shared_ptr<Scheduler> scheduler_;
};

}  // namespace lw
