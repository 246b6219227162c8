#include "pipeline/pipeline.h"

#include "pipeline/padded.h"
#include "pipeline/walk.h"

namespace lw::pipeline {

Demand Pipeline::admit(Request& request) const {
  request.inputs = program_.checked(std::move(request.inputs));
  return {};
}

void Pipeline::run(Lane& /*lane*/, const Batch& batch) const {
  for (Request* request : batch.requests) {
    Allowance::Visit visit(*allowance_, tenant_);
    walk(program_, visit, *request, batch.caller_waits);
  }
}

std::vector<Shape> Pipeline::output_shapes(const std::vector<Tensor>& inputs) const {
  return padded_output_shapes(program_, program_.checked(inputs));
}

void Pipeline::warm(const Request& like, int64_t callers) const {
  warm_stages(program_, program_.checked(like.inputs), static_cast<size_t>(callers));
}

void Pipeline::catch_up() const {
  for (const Stage& stage : program_.stages) {
    if (const auto* callee = std::get_if<Callee>(&stage.work)) callee->executable().catch_up();
  }
}

std::shared_ptr<Ticket> Pipeline::enqueue(void* stream, const Request& request) const {
  return enqueue_padded(program_, stream, {program_.checked(request.inputs), request.outputs});
}

Wires connect_model(const Callee& model, const Wires& inputs) {
  const auto* pipeline = dynamic_cast<const Pipeline*>(&model.executable());
  return pipeline != nullptr ? reconnect(model.name(), pipeline->outputs(), inputs)
                             : connect(model.name(), model, inputs);
}

}  // namespace lw::pipeline
