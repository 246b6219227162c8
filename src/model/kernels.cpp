// The stages that the engine runs.
#include <algorithm>

#include "ir/arithmetic.h"
#include "model/launch.h"

namespace lw::model {
namespace {

Stored computed_by_host(const onnx::Part::Result& result, std::span<const int64_t> sizes, ValueType& type) {
  Shape shape;
  for (const Dim& dim : type.shape.value_or(std::vector<Dim>())) shape.push_back(dim.number);
  const std::vector<int64_t> elements = evaluate(result.elements, sizes);
  for (size_t i = 0; i < elements.size(); ++i) {
    const bool is_size = elements[i] >= 0 && elements[i] <= ir::kLargestCount;
    if (!is_size && !result.elements[i].constant()) type.contents.reset();
  }
  return stored(integer_tensor(type.dtype, shape, elements), true);
}

std::vector<Stored> rehearse(Walker& walker, const Kernels& kernels, const std::vector<Tensor>& inputs,
                             const std::vector<Shape>& shapes) {
  Rehearsal& rehearsal = walker.rehearsal();
  const LoadedStage& loaded = *kernels.loaded;
  if (kernels.plan) rehearsal.plan_inputs.emplace_back(kernels.plan.get(), inputs);
  if (rehearsal.callers && rehearsal.sizes <= Rehearsal::Sizes::Likely) {
    loaded.engine.scheduler->warm(*loaded.queue(walker.options()),
                                  {inputs, std::vector<std::optional<Tensor>>(shapes.size())}, *rehearsal.callers);
  }
  std::vector<Stored> outputs;
  outputs.reserve(shapes.size());
  for (const Shape& shape : shapes)
    outputs.push_back(stored({loaded.model->signature.outputs[outputs.size()].dtype, shape}));
  return outputs;
}

// Gives the plan's outputs.
std::vector<Stored> run_plan(Walker& walker, const Kernels& kernels, const Task& task) {
  Launch work{*kernels.loaded, walker.options()};
  for (const auto& [index, is_size] : kernels.sources)
    work.inputs.push_back(is_size ? stored({DType::Float32, {0, task.sizes[index]}}) : task.inputs[index].storage);
  const std::vector<Tensor> likes = likes_of(work.inputs);
  std::vector<Shape> shapes = work.stage.executable().output_shapes(likes);
  if (!walker.has_data()) return rehearse(walker, kernels, likes, shapes);

  for (Shape& shape : shapes) work.outputs.push_back({std::move(shape)});
  work.ends_in_wait = task.stage.next == nullptr && !task.targets.empty() && task.targets[0] != nullptr;
  for (size_t i = 0; i < kernels.results.size(); ++i) {
    const onnx::Part::Result& result = kernels.results[i];
    if (!result.port) continue;
    Launch::Output& output = work.outputs[*result.port];
    output.is_for_host = task.stage.outputs[i].is_for_host;
    if (!result.counted_axis) output.target = task.targets[i];
    work.ends_in_wait = work.ends_in_wait || output.is_for_host || result.counted_axis;
  }
  work.split = [key = walker.next_random_key()](Request whole) {
    whole.random_key = key;
    std::vector<Request> parts;
    parts.push_back(std::move(whole));
    return parts;
  };
  return launch(walker, work);
}

}  // namespace

std::optional<Values> run_work(Walker& walker, const Kernels& kernels, Task& task) {
  const std::vector<Stored> outputs =
      walker.has_shapes() && kernels.loaded ? run_plan(walker, kernels, task) : std::vector<Stored>();
  Values values;
  values.reserve(kernels.results.size());
  for (const onnx::Part::Result& result : kernels.results) {
    Value& value = values.emplace_back(Value{task.pattern.restored(result.type, walker.symbols())});
    if (!walker.has_shapes()) continue;
    value.storage = result.port ? outputs[*result.port] : computed_by_host(result, task.sizes, value.type);
    if (!result.port || !result.counted_axis) continue;
    if (walker.has_data()) {
      const Tensor& count = walker.workspace().on_host(*outputs[*result.port + 1]);
      value.storage = walker.workspace().take(value.storage, *result.counted_axis, 0,
                                              ir::load_element(count.data, count.dtype, 0).integer);
    } else if (walker.rehearsal().may_guess) {
      walker.rehearsal().doubt(Rehearsal::Sizes::Guessed);  // the most that there can be
    } else {
      return std::nullopt;
    }
  }
  return values;
}

}  // namespace lw::model
