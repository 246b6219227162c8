#include "model/model.h"

#include <algorithm>
#include <utility>

#include "base/values.h"
#include "model/requests.h"

namespace lw {
namespace {

QueueOptions for_walks(QueueOptions options) {
  options.is_interruptible = true;
  return options;
}

// A request in it keeps the whole model loaded.
std::shared_ptr<ModelQueue> queue_of_only_stage(const model::Instance& instance) {
  if (!instance.model->only_stage) return nullptr;
  return {instance.model, instance.model->only_stage->queue(instance.options).get()};
}

void allocate_missing(Request& request, const Signature& signature, std::span<const Shape> shapes, Device& device,
                      Memory memory) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    const DType dtype = signature.outputs[i].dtype;
    std::optional<Tensor>& output = request.outputs[i];
    if (output && request.reallocates_outputs && output->shape != shapes[i]) output.reset();
    if (!output && memory != Memory::Host && is_flat(dtype)) output = device.allocate(memory, dtype, shapes[i]);
  }
}

}  // namespace

Model::Model(model::Instance instance, std::shared_ptr<Scheduler> host)
    : instance_(std::move(instance)),
      compiled_(*instance_.model),
      device_(*compiled_.engine.device),
      host_(std::move(host)),
      walked_(host_->open_queue(model::as_host_model(instance_), for_walks(instance_.options))),
      direct_(queue_of_only_stage(instance_)),
      binder_(compiled_.signature) {}

Request Model::request_of(const NamedRequest& named, const std::vector<bool>* may_be_absent) const {
  Request request = binder_.bind(named, may_be_absent);
  for (size_t i = 0; i < request.inputs.size(); ++i) locate(request.inputs[i], "input", binder_.input(i).name);
  if (named.place_output && may_be_absent == nullptr) place_outputs(request, named);
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    if (std::optional<Tensor>& output = request.outputs[i]) locate(*output, "output", signature().outputs[i].name);
  }
  if (instance_.random_keys) request.random_key = instance_.random_keys->next();
  // Without a GPU, all memory is the host's.
  if (named.output_memory != Memory::Host && device_.traits().runs_plans) request.output_memory = named.output_memory;
  request.reallocates_outputs = named.reallocate_outputs && !named.outputs.empty();
  return request;
}

void Model::place_outputs(Request& request, const NamedRequest& named) const {
  const model::LoadedStage* stage = compiled_.only_stage_for(request.inputs);
  if (stage == nullptr || !stage->traits.is_planned) return;
  std::vector<Shape> shapes = stage->executable().output_shapes(request.inputs);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (request.outputs[i]) continue;
    if (void* const data = named.place_output(i, shapes[i]))
      request.outputs[i] = Tensor{signature().outputs[i].dtype, std::move(shapes[i]), data, nullptr};
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
void Model::locate(Tensor& tensor, std::string_view role, std::string_view name) const {
  if (is_flat(tensor.dtype)) {
    tensor.memory = tensor.count() == 0 ? Memory::Host : device_.locate(tensor, role, name);
  } else if (const std::span<const Tensor> given = items_of(tensor); !given.empty()) {
    std::vector items(given.begin(), given.end());
    for (Tensor& item : items) locate(item, role, name);
    tensor = make_container(tensor.dtype, std::move(items));
  }
}

bool Model::prepare_for_only_stage(Request& request) const {
  const model::LoadedStage* stage = compiled_.only_stage_for(request.inputs);
  if (stage == nullptr) return false;
  if (request.output_memory == Memory::Host && !request.reallocates_outputs) return true;
  if (!stage->traits.is_planned) return false;
  allocate_missing(request, signature(), stage->executable().output_shapes(request.inputs), device_,
                   request.output_memory);
  return true;
}

Model::Route Model::route(Request& request, Memory output_memory) const {
  if (!model::overwrites_an_input(request) && prepare_for_only_stage(request))
    return {*compiled_.engine.scheduler, direct_};
  // In device memory, a pipeline's lists are as long as they can be.
  if (output_memory != Memory::Host && !compiled_.main.body.counts.empty()) {
    if (const auto shapes = model::infer_shapes(instance_, request.inputs))
      allocate_missing(request, signature(), *shapes, device_, output_memory);
  }
  return {*host_, walked_};
}

Request Model::run(const NamedRequest& named) const {
  Request request = request_of(named);
  const auto [scheduler, queue] = route(request, named.output_memory);
  return scheduler.run(queue, std::move(request), named.patience);
}

Request Model::run(Request request, const Patience& patience) const {
  const auto [scheduler, queue] = route(request, request.output_memory);
  return scheduler.run(queue, std::move(request), patience);
}

std::unique_ptr<Future> Model::submit(const NamedRequest& named) const {
  Request request = request_of(named);
  const auto [scheduler, queue] = route(request, named.output_memory);
  return scheduler.submit(queue, std::move(request), named.patience);
}

Enqueued Model::enqueue(void* stream, const NamedRequest& named) const {
  if (!device_.traits().runs_plans) return {nullptr, run(named).outputs};
  Request request = request_of(named);
  request.deterministic = instance_.options.deterministic;
  // On a stream, a plan has read all its inputs before it writes an output.
  if (!model::has_pageable_tensor(request) && prepare_for_only_stage(request)) {
    if (std::shared_ptr<Ticket> ticket = compiled_.only_stage->executable().enqueue(stream, request))
      return {std::move(ticket), std::move(request.outputs)};
  }
  Cancellation cancellation;
  if (named.patience.should_cancel) cancellation.should_cancel = &named.patience.should_cancel;
  request.cancellation = &cancellation;
  return model::enqueue(instance_, stream, std::move(request));
}

void Model::warm(std::span<const NamedShape> shapes, size_t callers) const {
  model::Rehearsal rehearsal{.callers = callers};
  model::rehearse(instance_, binder_.bind_shapes(shapes).inputs, rehearsal);
}

std::vector<Tensor> Model::allocate_outputs(const NamedRequest& named, Memory memory) const {
  for (const TensorInfo& output : signature().outputs) check_has_memory(output, ErrorKind::Unsupported);
  const Request request = binder_.bind(named);
  const model::LoadedStage* stage = compiled_.only_stage_for(request.inputs);
  std::optional<std::vector<Shape>> shapes =
      stage != nullptr ? stage->executable().output_shapes(request.inputs) : infer_shapes(instance_, request.inputs);
  if (!shapes) {
    // Only running shows them, and a stream may still be writing the inputs.
    device_.synchronise();
    const Request done = run(NamedRequest{named.inputs});
    shapes.emplace();
    for (const std::optional<Tensor>& output : done.outputs) shapes->push_back(output.value_or(Tensor()).shape);
  }
  std::vector<Tensor> outputs;
  outputs.reserve(shapes->size());
  for (const Shape& shape : *shapes)
    outputs.push_back(device_.allocate(memory, signature().outputs[outputs.size()].dtype, shape));
  return outputs;
}

}  // namespace lw
