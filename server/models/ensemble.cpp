#include "server/models/ensemble.h"

#include <algorithm>
#include <laneway/pipeline.hpp>
#include <list>

#include "server/models/signature.h"

namespace lw::server {
namespace {

using Wires = std::map<std::string, laneway::Wire>;

// Applies a step's `reshape`, if it has one.
laneway::Wire with_reshape(const laneway::Wire& wire, const TensorFacts& tensor, decltype(&shape_for_model) shape_for) {
  if (!tensor.extras.reshape) return wire;
  const auto reshape = [tensor, shape_for](const std::vector<laneway::Tensor>& inputs) {
    const laneway::Tensor& given = inputs[0];
    const Shape shape = shape_for(tensor, given.shape());
    return std::vector{tensor.dtype == DType::String ? laneway::Tensor::of_strings(given.strings(), shape)
                                                     : laneway::Tensor::wrap(given.data(), given.dtype(), shape)};
  };
  return laneway::steps::function("reshaping " + tensor.name, reshape, {wire},
                                  {static_cast<laneway::DType>(tensor.dtype)}, tensor.dtype != DType::String)[0];
}

const TensorFacts& tensor_of_step(const EnsembleStep& step, const char* role, const std::vector<TensorFacts>& tensors,
                                  const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &TensorFacts::name);
  if (found != tensors.end()) return *found;
  refuse_config("a step maps the {} {}, and those of {} are {}", role, quote(name), quote(step.model),
                join(tensors, ", ", [](const TensorFacts& tensor) { return quote(tensor.name); }));
}

void connect_step(const EnsembleStep& step, const ServedModel& part, Wires& wires) {
  if (part.sequences) refuse_config("the step {} takes sequences, which an ensemble cannot hold", quote(step.model));
  for (const auto& [own, shared] : step.inputs) tensor_of_step(step, "input", part.facts.inputs, own);
  std::vector<laneway::Wire> inputs;
  for (const laneway::TensorInfo& input : part.model_for().inputs()) {
    const auto mapped = step.inputs.find(input.name);
    if (mapped == step.inputs.end())
      refuse_config("the step {} does not map its input {}", quote(step.model), quote(input.name));
    inputs.push_back(with_reshape(wires.at(mapped->second),
                                  tensor_of_step(step, "input", part.facts.inputs, input.name), shape_for_model));
  }
  const std::vector<laneway::Wire> outputs = laneway::steps::model(part.model_for(), inputs);
  for (const auto& [own, shared] : step.outputs) {
    const TensorFacts& output = tensor_of_step(step, "output", part.facts.outputs, own);
    if (!wires.emplace(shared, with_reshape(outputs[output.position], output, shape_for_client)).second)
      refuse_config("the ensemble's tensor {} has two sources", quote(shared));
  }
}

// They may be listed in any order.
void connect_steps(const std::vector<EnsembleStep>& steps, const ServedModels& parts, Wires& wires) {
  std::list<size_t> left;
  for (size_t i = 0; i < steps.size(); ++i) left.push_back(i);
  const auto first_missing = [&](size_t i) {
    return std::ranges::find_if(steps[i].inputs, [&](const auto& input) { return !wires.contains(input.second); });
  };
  while (!left.empty()) {
    const auto next = std::ranges::find_if(left, [&](size_t i) { return first_missing(i) == steps[i].inputs.end(); });
    if (next == left.end()) {
      refuse_config("the step {} reads {}, which no input or earlier step gives", quote(steps[left.front()].model),
                    quote(first_missing(left.front())->second));
    }
    connect_step(steps[*next], *parts[*next], wires);
    left.erase(next);
  }
}

}  // namespace

laneway::Model join_ensemble(const laneway::Runtime& runtime, const ModelConfig& config, const ServedModels& parts) {
  try {
    Wires wires;
    for (const TensorConfig& input : config.inputs) {
      if (!input.dtype) refuse_config("input {} needs a data_type", quote(input.name));
      Shape shape = input.extras.reshape.value_or(input.dims);
      if (config.max_batch_size > 0) shape.insert(shape.begin(), -1);
      wires.emplace(input.name, laneway::steps::input(input.name, static_cast<laneway::DType>(*input.dtype), shape));
    }
    connect_steps(config.steps, parts, wires);
    std::vector<laneway::NamedWire> outputs;
    for (const TensorConfig& output : config.outputs) {
      if (!wires.contains(output.name)) refuse_config("no step gives the output {}", quote(output.name));
      outputs.push_back({output.name, wires.at(output.name)});
    }
    return laneway::Pipeline(runtime, outputs);
  } catch (const laneway::Error& error) {
    refuse_config("the ensemble's steps do not fit together: {}", error.what());
  }
}

}  // namespace lw::server
