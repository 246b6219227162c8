#include "runtime/model.h"

#include <utility>

namespace lw {

Model::Model(std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler,
             std::shared_ptr<const Executable> executable, Signature signature)
    : device_(std::move(device)),
      scheduler_(std::move(scheduler)),
      executable_(std::move(executable)),
      binder_(std::move(signature)) {}

Request Model::run(const NamedRequest& named) const {
  Request request = binder_.bind(named);
  scheduler_->run(*executable_, request);
  return request;
}

std::unique_ptr<Job> Model::submit(const NamedRequest& named) const {
  Request request = binder_.bind(named);
  request.caller_waits = false;
  executable_->catch_up();
  return scheduler_->submit(executable_, std::move(request));
}

std::shared_ptr<Ticket> Model::enqueue(void* stream, const NamedRequest& named) const {
  Request request = binder_.bind(named);
  std::shared_ptr<Ticket> ticket = executable_->enqueue(stream, request);
  if (!ticket) scheduler_->run(*executable_, request);
  return ticket;
}

void Model::warm(const NamedRequest& named) const { executable_->warm(binder_.bind(named).inputs); }

std::vector<Tensor> Model::allocate_outputs(const NamedRequest& named, Memory memory) const {
  const std::vector<Shape> shapes = executable_->output_shapes(binder_.bind(named).inputs);
  ensure(shapes.size() == signature().outputs.size(), "the device gives a shape for each output");
  std::vector<Tensor> outputs;
  outputs.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    outputs.push_back(device_->allocate(memory, signature().outputs[i].dtype, shapes[i]));
  }
  return outputs;
}

}  // namespace lw
