#pragma once

#include <memory>
#include <string>

#include "model/model.h"
#include "model/pipeline/wire.h"
#include "runtime/model_registry.h"
#include "runtime/options.h"

namespace lw {

// A device, and the scheduler that all its models share. Safe from any thread.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options);
  Runtime(const std::shared_ptr<Device>& device, const RuntimeOptions& options);

  const std::string& device_name() const { return device_name_; }

  std::unique_ptr<const Model> load(const onnx::Model& file, const ModelOptions& options,
                                    std::shared_ptr<RandomKeys> random_keys = std::make_shared<RandomKeys>()) const;
  std::unique_ptr<const Model> join(std::vector<pipeline::NamedWire> outputs) const;
  Tensor allocate(Memory memory, DType dtype, const Shape& shape) const {
    return engine_.device->allocate(memory, dtype, shape);
  }

  void set_memory_budget(size_t bytes) const;
  void trim() const;
  void synchronise() const { engine_.device->synchronise(); }
  laneway_stats stats() const;

  // Gives the number of requests that wait or run. It may outlive the runtime.
  std::function<size_t()> in_flight_gauge() const;

 private:
  const model::Engine engine_;
  const std::string device_name_;
  const std::shared_ptr<Scheduler> host_;  // leads requests through their stages
  mutable ModelRegistry models_;
};

}  // namespace lw
