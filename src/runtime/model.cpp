#include "runtime/model.h"

#include <algorithm>
#include <utility>

#include "base/host_copy.h"
#include "base/values.h"
#include "device/overlap.h"
#include "device/stream.h"

namespace lw {

Model::Model(std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler, std::shared_ptr<ModelQueue> queue,
             std::shared_ptr<RandomKeys> random_keys)
    : device_(std::move(device)),
      scheduler_(std::move(scheduler)),
      queue_(std::move(queue)),
      random_keys_(std::move(random_keys)),
      binder_(queue_->model->signature) {}

Request Model::request_of(const NamedRequest& named) const {
  Request request = located(named);
  request.random_key = random_keys_->next();
  if (named.output_memory == Memory::Host && !named.reallocate_outputs) return request;
  const std::vector<Shape> shapes = executable().output_shapes(request.inputs);
  for (size_t i = 0; i < shapes.size(); ++i) {
    const DType dtype = signature().outputs[i].dtype;
    if (named.reallocate_outputs && request.outputs[i] && request.outputs[i]->shape != shapes[i])
      request.outputs[i].reset();
    if (!request.outputs[i] && is_flat(dtype))
      request.outputs[i] = device_->allocate(named.output_memory, dtype, shapes[i]);
  }
  return request;
}

Request Model::located(const NamedRequest& named) const {
  Request request = binder_.bind(named);
  for (size_t i = 0; i < request.inputs.size(); ++i) locate(request.inputs[i], "input", signature().inputs[i].name);
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    if (std::optional<Tensor>& output = request.outputs[i]) locate(*output, "output", signature().outputs[i].name);
  }
  return request;
}

// NOLINTNEXTLINE(misc-no-recursion)
void Model::locate(Tensor& tensor, std::string_view role, std::string_view name) const {
  if (is_flat(tensor.dtype)) {
    tensor.memory = tensor.count() == 0 ? Memory::Host : device_->locate(tensor, role, name);
  } else if (const std::span<const Tensor> given = items_of(tensor); !given.empty()) {
    std::vector items(given.begin(), given.end());
    for (Tensor& item : items) locate(item, role, name);
    tensor = make_container(tensor.dtype, std::move(items));
  }
}

Request Model::run(const NamedRequest& named) const {
  return scheduler_->run(queue_, with_inputs_apart(request_of(named), *device_), named.patience);
}

std::unique_ptr<Future> Model::submit(const NamedRequest& named) const {
  Request request = with_inputs_apart(request_of(named), *device_);
  executable().catch_up();
  return scheduler_->submit(queue_, std::move(request), named.patience);
}

Enqueued Model::enqueue(void* stream, const NamedRequest& named) const {
  Request request = request_of(named);
  request.deterministic = queue_->options.deterministic;
  const auto is_pageable = [](const std::optional<Tensor>& tensor) {
    return tensor && tensor->memory == Memory::Host && is_flat(tensor->dtype) && tensor->count() > 0;
  };
  const bool must_wait = std::ranges::any_of(request.outputs, is_pageable);
  std::unique_ptr<DeviceStream> staging;
  if (device_->traits().pads_batches && (must_wait || std::ranges::any_of(request.inputs, is_pageable))) {
    staging = device_->open_stream(stream);
    if (staging->is_capturing())
      fail(ErrorKind::InvalidInput, "while the stream is being captured, every tensor must be on the GPU or pinned");
    const bool is_staged = !must_wait && std::ranges::all_of(request.inputs, [&](Tensor& input) {
      if (!is_pageable(input)) return true;
      Tensor pinned = staging->allocate(Memory::Pinned, input.dtype, input.shape);
      copy_in_pieces(static_cast<std::byte*>(pinned.data), static_cast<const std::byte*>(input.data), input.bytes());
      input = std::move(pinned);
      return input.memory == Memory::Pinned;
    });
    if (!is_staged) {
      staging->wait();
      return {nullptr, scheduler_->run(queue_, with_inputs_apart(request, *device_), named.patience).outputs};
    }
  }
  // On a stream, a plan has read all its inputs before it writes an output.
  std::shared_ptr<Ticket> ticket = executable().enqueue(stream, request);
  if (!ticket) scheduler_->run(queue_, with_inputs_apart(request, *device_));
  return {std::move(ticket), std::move(request.outputs)};
}

void Model::warm(std::span<const NamedShape> shapes, size_t callers) const {
  scheduler_->warm(*queue_, binder_.bind_shapes(shapes), callers);
}

std::vector<Tensor> Model::allocate_outputs(const NamedRequest& named, Memory memory) const {
  for (const TensorInfo& output : signature().outputs) check_has_memory(output, ErrorKind::Unsupported);
  const std::vector<Shape> shapes = executable().output_shapes(located(named).inputs);
  ensure(shapes.size() == signature().outputs.size(), "the device gives a shape for each output");
  std::vector<Tensor> outputs;
  outputs.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    outputs.push_back(device_->allocate(memory, signature().outputs[i].dtype, shapes[i]));
  }
  return outputs;
}

}  // namespace lw
