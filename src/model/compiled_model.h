#pragma once

#include <any>

#include "model/body.h"
#include "onnx/hints.h"

namespace lw::ort {
class Library;
}

namespace lw::model {

// A model in the one form in which it runs, whether it is read from a file or joined by a pipeline's wires. Whoever
// builds it fills it in; from then on it is safe from any thread.
class CompiledModel {
 public:
  // How a request enters.
  struct Entry {
    std::vector<size_t> inputs;        // the request's tensor for each of the body's first slots
    std::optional<onnx::Hints> hints;  // only where stages are chosen by types
    Body body;
  };

  CompiledModel(Engine engine, std::string name, Signature signature);

  // Makes it a model that is this one stage.
  void set_only_stage(std::shared_ptr<const LoadedStage> loaded);

  // The stage that is all there is to do for these inputs, as for most models, or null. It is then queued for directly.
  const LoadedStage* only_stage_for(std::span<const Tensor> inputs) const;

  const Entry& entry_for(std::span<const Tensor> inputs) const;

  // Throws DeviceUnavailable.
  const ort::Library& library() const;

  const Engine engine;
  const std::string name;
  Signature signature;

  Entry main;
  std::shared_ptr<const LoadedStage> only_stage;  // of the requests that agree with the hints and pass these guards
  onnx::Guards only_stage_guards;

  // Fills in the entry for requests that feed initializers, which has its inputs.
  std::function<void(Entry&)> compile_entry;

  // Throws InvalidInput, and may add axes. It may be null.
  std::function<void(std::vector<Tensor>&)> prepare_inputs;

  std::any source;  // what it is made from, where that is still needed
  mutable Allowance::Tenant tenant;

 private:
  mutable std::atomic<const ort::Library*> library_ = nullptr;
  mutable std::mutex mutex_;  // guards fed_
  mutable std::map<std::vector<size_t>, std::unique_ptr<const Entry>> fed_;
};

}  // namespace lw::model
