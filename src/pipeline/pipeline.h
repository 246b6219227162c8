// Models, steps and functions that are joined by tensors. To the rest of the runtime it is a model like any other.
#pragma once

#include "pipeline/allowance.h"
#include "pipeline/program.h"

namespace lw::pipeline {

// For a scheduler on the host device, whose lanes are the requests that may be on their way at once.
class Pipeline final : public Executable {
 public:
  Pipeline(std::vector<NamedWire> outputs, std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler,
           std::shared_ptr<Allowance> allowance)
      : outputs_(std::move(outputs)),
        program_(outputs_, std::move(device), std::move(scheduler)),
        allowance_(std::move(allowance)) {}

  const std::vector<NamedWire>& outputs() const { return outputs_; }
  const Program& program() const { return program_; }

  Demand admit(Request& request) const override;
  void run(Lane& lane, const Batch& batch) const override;
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override;
  void warm(const Request& like, int64_t callers) const override;
  void catch_up() const override;
  std::shared_ptr<Ticket> enqueue(void* stream, const Request& request) const override;

 private:
  const std::vector<NamedWire> outputs_;
  const Program program_;
  const std::shared_ptr<Allowance> allowance_;
  mutable Allowance::Tenant tenant_;
};

// The outputs of a model for these inputs. A pipeline is taken apart, so that its steps fuse with their new neighbours.
Wires connect_model(const Callee& model, const Wires& inputs);

}  // namespace lw::pipeline
