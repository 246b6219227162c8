#include "segments/segmented_model.h"

#include <algorithm>

#include "onnx/lower.h"
#include "onnx/output_types.h"
#include "ort/region.h"
#include "segments/foreign.h"
#include "segments/walk.h"

namespace lw::segments {
namespace {

// Enough requests to fill two of the largest batches by default. Only submitted ones take a thread of ours.
constexpr int kMostWalks = 128;

class HostDevice final : public Device {
 public:
  std::string name() const override { return "host"; }
  Traits traits() const override { return {.default_lanes = kMostWalks}; }
  std::unique_ptr<Lane> create_lane() override { return std::make_unique<Lane>(); }

  std::shared_ptr<const Executable> load(const onnx::Model& model, Precision /*precision*/) override {
    fail(ErrorKind::Internal, "the host only leads {} through its segments", model.name);
  }
};

std::vector<std::string> names_of_symbols(const Values& inputs, const Signature& signature) {
  std::vector<std::string> names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<std::vector<Dim>>& shape = inputs[i].type.shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      const Dim dim = (*shape)[axis];
      const std::string& name = signature.inputs[i].dim_names[axis];
      if (!dim.is_symbol || !onnx::names_one_size(name, signature.inputs[i])) continue;
      names.resize(std::max<size_t>(names.size(), dim.number + 1));
      names[dim.number] = name;
    }
  }
  return names;
}

const ort::Library& library_for_types(const Context& context, const onnx::Model& model) {
  try {
    return context.library();
  } catch (const Error& error) {
    fail(ErrorKind::Unsupported,
         "{}: output {} declares no type; add it, as onnx.shape_inference can, or let ONNX Runtime infer it: {}",
         model.name, quote(model.signature.outputs[model.untyped_outputs[0]].name), error.what());
  }
}

}  // namespace

class SegmentedModel::Runner final : public Executable {
 public:
  Runner(std::shared_ptr<SegmentedModel> model, const QueueOptions& options)
      : model_(std::move(model)), options_(options) {
    options_.is_segment = true;
  }

  Demand admit(Request& /*request*/) const override { return {}; }

  void run(Lane& /*lane*/, const Batch& batch) const override {
    for (Request* request : batch.requests) {
      Values values = results_of(*request, batch.caller_waits);
      for (size_t i = 0; i < values.size(); ++i) deliver(values[i], i, request->outputs);
    }
  }

  // Sizes may depend on data, so only running shows them. A caller who asks only for shapes may still have a stream
  // writing the inputs.
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    model_->context_.engine.device->synchronise();
    std::vector<Shape> shapes;
    const Request request{inputs, std::vector<std::optional<Tensor>>(signature().outputs.size())};
    for (const Value& value : results_of(request, true)) shapes.push_back(value.tensor.shape);
    return shapes;
  }

  void warm(const Request& like, int64_t callers) const override {
    Walk walk(model_->context_, {Walk::Knowledge::Shapes, options_, true, static_cast<size_t>(callers)});
    walk.run(*model_->program_, walk.model_inputs(like.inputs));
  }

  void catch_up() const override { model_->program_->catch_up(); }

  std::shared_ptr<Ticket> enqueue(void* /*stream*/, const Request& /*request*/) const override {
    fail(ErrorKind::Unsupported, "enqueue cannot wait for the host between segments; call run or submit, since {}",
         model_->why_not_whole_);
  }

 private:
  const Signature& signature() const { return model_->completed_.signature; }

  Values results_of(const Request& request, bool caller_waits) const {
    Walk walk(model_->context_, {Walk::Knowledge::Data, options_, caller_waits, 1, request.random_key});
    Values values = walk.run(*model_->program_, walk.model_inputs(request.inputs), request.outputs).value_or(Values());
    ensure(values.size() == signature().outputs.size(), "a walk with data reaches the end");
    for (Value& value : values) take_from_ort(model_->context_, value);
    return values;
  }

  void deliver(const Value& value, size_t position, std::vector<std::optional<Tensor>>& outputs) const {
    const TensorInfo& info = signature().outputs[position];
    const Tensor& tensor = value.tensor;
    onnx::check_output_type(model_->completed_, position, tensor.dtype);
    const auto has_it = [&](const std::optional<Tensor>& output) { return output && output->data == tensor.data; };
    const bool may_be_given_away = value.is_ours && !value.is_on_device && std::ranges::none_of(outputs, has_it);
    if (!is_flat(tensor.dtype) || (!outputs[position] && may_be_given_away)) {
      outputs[position] = tensor;
      return;
    }
    const Tensor& output = prepare_output(outputs[position], info.name, tensor.dtype, tensor.shape);
    if (output.data == tensor.data || tensor.count() == 0) return;
    Device& device = *model_->context_.engine.device;
    if (output.memory != Memory::Device && !value.is_on_device) {
      std::memcpy(output.data, tensor.data, tensor.bytes());
    } else {
      device.copy(output.data, tensor.data, tensor.bytes());
    }
  }

  std::shared_ptr<SegmentedModel> model_;
  QueueOptions options_;
};

SegmentedModel::SegmentedModel(const onnx::Model& model, Precision precision, FallbackMode fallback,
                               const Engine& engine, std::string why_not_whole)
    : context_(model, precision, fallback == FallbackMode::On, engine),
      program_(std::make_unique<Program>(context_, model.document->graph, nullptr)),
      why_not_whole_(std::move(why_not_whole)),
      completed_(model) {
  Walk walk(context_, {Walk::Knowledge::Types});
  const Values inputs = walk.model_inputs();
  const Values outputs = walk.run(*program_, inputs).value_or(Values());
  const std::vector<std::string> names = names_of_symbols(inputs, model.signature);
  for (size_t i = 0; i < outputs.size(); ++i) {
    onnx::complete_output(completed_, i, outputs[i].type, names);
    if (outputs[i].type.foreign.empty()) onnx::check_output_type(completed_, i, outputs[i].type.dtype);
  }
  if (!completed_.untyped_outputs.empty())
    ort::infer_untyped_outputs(library_for_types(context_, completed_), completed_);
  context_.announce();
  if (fallback == FallbackMode::Late) context_.allow_fallback();
}

SegmentedModel::~SegmentedModel() = default;

std::shared_ptr<const LoadedModel> SegmentedModel::open(const QueueOptions& options) {
  return std::make_shared<const LoadedModel>(
      LoadedModel{completed_.name, completed_.signature, std::make_shared<const Runner>(shared_from_this(), options)});
}

std::shared_ptr<Device> open_host_device() { return std::make_shared<HostDevice>(); }

}  // namespace lw::segments
