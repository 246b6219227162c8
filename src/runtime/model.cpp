#include "runtime/model.h"

#include <utility>

#include "device/overlap.h"

namespace lw {

Model::Model(std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler, std::shared_ptr<ModelQueue> queue,
             std::shared_ptr<RandomKeys> random_keys)
    : device_(std::move(device)),
      scheduler_(std::move(scheduler)),
      queue_(std::move(queue)),
      random_keys_(std::move(random_keys)),
      binder_(queue_->model->signature) {}

Request Model::request_of(const NamedRequest& named) const {
  Request request = binder_.bind(named);
  request.random_key = random_keys_->next();
  return request;
}

Request Model::run(const NamedRequest& named) const {
  return scheduler_->run(queue_, with_inputs_apart(request_of(named), signature(), *device_), named.patience);
}

std::unique_ptr<Future> Model::submit(const NamedRequest& named) const {
  Request request = with_inputs_apart(request_of(named), signature(), *device_);
  executable().catch_up();
  return scheduler_->submit(queue_, std::move(request), named.patience);
}

std::shared_ptr<Ticket> Model::enqueue(void* stream, const NamedRequest& named) const {
  Request request = request_of(named);
  request.deterministic = queue_->options.deterministic;
  // On a stream, a plan has read all its inputs before it writes an output.
  std::shared_ptr<Ticket> ticket = executable().enqueue(stream, request);
  if (!ticket) scheduler_->run(queue_, with_inputs_apart(std::move(request), signature(), *device_));
  return ticket;
}

void Model::warm(std::span<const NamedShape> shapes, size_t callers) const {
  scheduler_->warm(*queue_, binder_.bind_shapes(shapes), callers);
}

std::vector<Tensor> Model::allocate_outputs(const NamedRequest& named, Memory memory) const {
  for (const TensorInfo& output : signature().outputs) check_has_memory(output, ErrorKind::Unsupported);
  const std::vector<Shape> shapes = executable().output_shapes(binder_.bind(named).inputs);
  ensure(shapes.size() == signature().outputs.size(), "the device gives a shape for each output");
  std::vector<Tensor> outputs;
  outputs.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    outputs.push_back(device_->allocate(memory, signature().outputs[i].dtype, shapes[i]));
  }
  return outputs;
}

}  // namespace lw
