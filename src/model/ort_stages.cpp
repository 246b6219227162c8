// The stages that ONNX Runtime runs.
#include <algorithm>

#include "model/walker.h"
#include "ort/region.h"

namespace lw::model {
namespace {

bool conforms(const Tensor& tensor, const ValueType& type) {
  const auto fits = [](int64_t size, const Dim& dim) { return dim.is_symbol || dim.number == size; };
  return type.shape && tensor.dtype == type.dtype && std::ranges::equal(tensor.shape, *type.shape, fits);
}

// Only running a region shows its shapes, and zeros most often show the right ones.
std::optional<std::vector<ort::Region::Operand>> try_on_zeros(Walker& walker, const ort::Region& region,
                                                              const Values& values) {
  if (!walker.rehearsal().may_guess) return std::nullopt;
  walker.rehearsal().doubt(Rehearsal::Sizes::Likely);
  std::vector<ort::Region::Operand> inputs;
  for (const Value& value : values) {
    if (!value.type.foreign.empty() && !value.foreign) return std::nullopt;
    const std::optional<Tensor> known = walker.contents_of(value);
    inputs.push_back({known ? *known : zeros_like(value.tensor()), value.foreign});
  }
  try {
    return region.run(inputs);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidInput) throw;
    return std::nullopt;
  }
}

std::vector<ort::Region::Operand> run_region(Walker& walker, const OrtRegion& region, const Values& values) {
  Workspace& workspace = walker.workspace();
  for (const Value& value : values) workspace.fetch(*value.storage);
  std::vector<ort::Region::Operand> inputs;
  inputs.reserve(values.size());
  for (const Value& value : values) inputs.push_back({workspace.on_host(*value.storage), value.foreign});
  const trace::Span span(trace::Kind::Fallback, [&] {
    return trace::Subject{walker.model().engine.device->name(), walker.model().name, join(region.reasons, "; ")};
  });
  return region.region->run(inputs);
}

}  // namespace

std::optional<Values> run_work(Walker& walker, const OrtRegion& region, Task& task) {
  std::optional<std::vector<ort::Region::Operand>> outputs;
  if (walker.has_shapes()) {
    outputs =
        walker.has_data() ? run_region(walker, region, task.inputs) : try_on_zeros(walker, *region.region, task.inputs);
    if (!outputs) return std::nullopt;
  }
  Values values;
  for (const ValueType& inferred : region.region->output_types()) {
    Value value{walker.symbols().loosened(inferred)};
    if (outputs) {
      auto& [tensor, foreign] = (*outputs)[values.size()];
      if (!foreign && !conforms(tensor, inferred)) value.type = walker.symbols().any_like(tensor);
      value.storage = walker.has_data() ? stored(std::move(tensor), true) : stored({tensor.dtype, tensor.shape});
      value.foreign = std::move(foreign);
    } else if (value.type.shape && value.type.shape->empty()) {
      value.type.shape.reset();
    }
    values.push_back(std::move(value));
  }
  return values;
}

std::optional<Values> run_work(Walker& walker, const OrtSession& session, Task& task) {
  const LoadedStage& loaded = *session.loaded;
  Request request{.outputs = std::vector<std::optional<Tensor>>(task.stage.outputs.size()),
                  .is_counted = walker.is_call()};
  for (const Value& input : task.inputs) request.inputs.push_back(input.tensor());
  Values values;
  if (walker.has_data()) {
    request = walker.queue_for(loaded, walker.options(), std::move(request));
    for (std::optional<Tensor>& output : request.outputs)
      values.push_back({{}, stored(std::move(output).value_or(Tensor()), true)});
    return values;
  }
  if (walker.rehearsal().callers || !std::ranges::all_of(request.inputs, is_plain, &Tensor::dtype)) return std::nullopt;
  std::ranges::transform(request.inputs, request.inputs.begin(), zeros_like);
  for (const Shape& shape : loaded.executable().output_shapes(request.inputs))
    values.push_back({{}, stored({loaded.model->signature.outputs[values.size()].dtype, shape})});
  return values;
}

}  // namespace lw::model
