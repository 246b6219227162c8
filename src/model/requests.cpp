#include "model/requests.h"

#include <algorithm>

#include "base/values.h"
#include "onnx/output_types.h"

namespace lw::model {
namespace {

// Enough requests to fill two of the largest batches by default. Only submitted ones take a thread of ours.
constexpr int kMostWalks = 128;

// Callers may hold outputs for ever, and small ones would leave the pinned pool in pieces.
constexpr size_t kLeastPinnedOutputBytes = size_t{128} << 10U;

class HostDevice final : public Device {
 public:
  std::string name() const override { return "host"; }
  Traits traits() const override { return {.default_lanes = kMostWalks}; }
  std::unique_ptr<Lane> create_lane() override { return std::make_unique<Lane>(); }
};

bool is_overwritten(const Tensor& input, const Request& request) {  // NOLINT(misc-no-recursion)
  for (const Tensor& item : items_of(input)) {
    if (is_overwritten(item, request)) return true;
  }
  const auto lies_over = [&](const std::optional<Tensor>& output) { return output && overlap(input, *output); };
  return is_flat(input.dtype) && std::ranges::any_of(request.outputs, lies_over);
}

// NOLINTNEXTLINE(misc-no-recursion)
Stored kept_apart(Workspace& workspace, const Tensor& input, const Request& request) {
  Stored borrowed = workspace.borrow(input);
  if (!is_overwritten(input, request)) return borrowed;
  if (is_container(input.dtype)) {
    std::vector<Tensor> items;
    for (const Tensor& item : items_of(input))
      items.push_back(workspace.on_host(*kept_apart(workspace, item, request)));
    return stored(make_container(input.dtype, std::move(items)));
  }
  const Stored copy = workspace.allocate(input.memory, input.dtype, input.shape);
  workspace.copy(*copy, *borrowed);
  return copy;
}

std::vector<Stored> without_data(const CompiledModel& model, std::vector<Tensor> inputs) {
  if (model.prepare_inputs) model.prepare_inputs(inputs);
  std::vector<Stored> likes;
  likes.reserve(inputs.size());
  for (const Tensor& input : inputs) likes.push_back(stored({input.dtype, input.shape}));
  return likes;
}

// Brings a walk's results to where the caller wants them.
class Delivery {
 public:
  Delivery(const CompiledModel& model, Workspace& workspace, Request& request)
      : model_(model), workspace_(workspace), request_(request) {}

  void run(const Values& results) && {
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i].tensor();
      onnx::check_output_type(model_.name, model_.signature.outputs[i], result.dtype);
      std::optional<Tensor>& output = request_.outputs[i];
      if (output && request_.reallocates_outputs && !fits(i, *output, result)) output.reset();
      if (output && !fits(i, *output, result))
        check_output(*output, model_.signature.outputs[i].name, result.dtype, result.shape);
      const bool is_for_host = output ? output->memory == Memory::Host && !is_large(result) : is_allocated_on_host();
      if (is_for_host && is_flat(result.dtype)) workspace_.fetch(*results[i].storage);
    }
    for (size_t i = 0; i < results.size(); ++i) deliver(*results[i].storage, request_.outputs[i]);
  }

 private:
  static bool is_large(const Tensor& tensor) { return tensor.bytes() >= kLeastPinnedOutputBytes; }

  bool is_allocated_on_host() const {
    return request_.output_memory == Memory::Host && !workspace_.is_on_callers_stream();
  }

  // A list may be written into the first rows of a longer one.
  bool fits(size_t position, const Tensor& output, const Tensor& result) const {
    const Body& body = model_.main.body;
    const std::optional<Slot> slot = body.outputs[position].slot;
    Shape shape = result.shape;
    if (slot && body.counts.contains(*slot) && !output.shape.empty()) shape[0] = std::max(shape[0], output.shape[0]);
    return output.dtype == result.dtype && output.shape == shape;
  }

  void deliver(Storage& result, std::optional<Tensor>& output) {
    if (!is_flat(result.tensor.dtype)) {
      output = result.tensor;
      return;
    }
    if (!output) {
      if (request_.output_memory == Memory::Host && !is_allocated_on_host()) return;
      const Tensor& at_hand = is_allocated_on_host() ? workspace_.on_host(result) : result.tensor;
      const bool is_ours = result.is_ours || (at_hand.data != result.tensor.data && !result.is_held);
      const bool suits = at_hand.memory == request_.output_memory ||
                         (at_hand.memory == Memory::Pinned && is_allocated_on_host() && is_large(at_hand));
      const auto has_it = [&](const std::optional<Tensor>& other) { return other && other->data == at_hand.data; };
      if (is_ours && suits && std::ranges::none_of(request_.outputs, has_it)) {
        output = at_hand;
        return;
      }
      output = workspace_.allocate_exactly(request_.output_memory, at_hand.dtype, at_hand.shape)->tensor;
    }
    if (output->data != result.tensor.data) workspace_.copy(*workspace_.borrow(*output), result);
  }

  const CompiledModel& model_;
  Workspace& workspace_;
  Request& request_;
};

void walk(const Instance& instance, Workspace& workspace, Request& request) {
  const CompiledModel& model = *instance.model;
  const bool drops_outputs = workspace.is_on_callers_stream() && request.output_memory == Memory::Host;
  std::vector<Target> wanted;
  Targets targets;
  wanted.reserve(request.outputs.size());
  for (const std::optional<Tensor>& output : request.outputs)
    targets.push_back(&wanted.emplace_back(Target{output, drops_outputs ? Memory::Device : request.output_memory}));
  std::vector<Stored> inputs;
  inputs.reserve(request.inputs.size());
  for (const Tensor& input : request.inputs) inputs.push_back(kept_apart(workspace, input, request));

  Walker walker(model, instance.options, workspace, request.cancellation, request.random_key);
  const Values results =
      walker.run_model(std::move(inputs), targets, workspace.is_on_callers_stream()).value_or(Values());
  ensure(results.size() == request.outputs.size(), "a walk with data reaches the end");
  Delivery(model, workspace, request).run(results);
}

class HostModel final : public Executable {
 public:
  explicit HostModel(Instance instance) : instance_(std::move(instance)) {}

  Demand admit(Request& request) const override {
    if (instance_.model->prepare_inputs) instance_.model->prepare_inputs(request.inputs);
    return {};
  }

  void run(Lane& /*lane*/, const Batch& batch) const override {
    const CompiledModel& model = *instance_.model;
    Workspace workspace(model.engine, model.name, model.tenant, std::nullopt);
    walk(instance_, workspace, *batch.requests[0]);
    workspace.wait();
  }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return infer_shapes(instance_, inputs).value_or(std::vector<Shape>());
  }

 private:
  Instance instance_;
};

}  // namespace

std::shared_ptr<Device> open_host_device() { return std::make_shared<HostDevice>(); }

std::shared_ptr<const LoadedModel> as_host_model(const Instance& instance) {
  return std::make_shared<const LoadedModel>(
      LoadedModel{instance.model->name, instance.model->signature, std::make_shared<const HostModel>(instance)});
}

Enqueued enqueue(const Instance& instance, void* stream, Request request) {
  const CompiledModel& model = *instance.model;
  if (model.prepare_inputs) model.prepare_inputs(request.inputs);
  Workspace workspace(model.engine, model.name, model.tenant, stream);
  if (workspace.stream().is_capturing() && has_pageable_tensor(request)) {
    fail(ErrorKind::InvalidInput,
         "while the stream is being captured, every tensor must be in device memory or pinned in the primary context");
  }
  walk(instance, workspace, request);
  return {workspace.close(), std::move(request.outputs)};
}

std::optional<std::vector<Shape>> infer_shapes(const Instance& instance, std::vector<Tensor> inputs) {
  Rehearsal rehearsal{.may_guess = false};
  const std::optional<Values> outputs = Walker(*instance.model, instance.options, rehearsal)
                                            .run_model(without_data(*instance.model, std::move(inputs)), {}, true);
  if (!outputs) return std::nullopt;
  std::vector<Shape> shapes;
  for (const Value& output : *outputs) shapes.push_back(output.tensor().shape);
  return shapes;
}

void rehearse(const Instance& instance, std::vector<Tensor> inputs, Rehearsal& rehearsal) {
  try {
    Walker walker(*instance.model, instance.options, rehearsal);
    if (walker.run_model(without_data(*instance.model, std::move(inputs)), {}, true)) return;
  } catch (const Error& error) {
    const bool may_be_bad_guess = error.kind() == ErrorKind::InvalidInput || error.kind() == ErrorKind::Unsupported;
    if (!may_be_bad_guess || rehearsal.sizes == Rehearsal::Sizes::Exact) throw;
  }
  rehearsal.doubt(Rehearsal::Sizes::Unknown);
}

bool overwrites_an_input(const Request& request) {
  return std::ranges::any_of(request.inputs, [&](const Tensor& input) { return is_overwritten(input, request); });
}

bool has_pageable_tensor(const Request& request) {
  const auto is_pageable = [](const Tensor& tensor) { return tensor.memory == Memory::Host && tensor.count() > 0; };
  return std::ranges::any_of(request.inputs, is_pageable) ||
         std::ranges::any_of(request.outputs, [&](const auto& output) { return output && is_pageable(*output); });
}

}  // namespace lw::model
