#include "model/steady_body.h"

#include <algorithm>

#include "ir/arithmetic.h"
#include "model/launch.h"

namespace lw::model {
namespace {

// Unless the loop scans, the round and a condition come first.
size_t first_state_of(const Loop& loop) { return loop.scanned.empty() ? 2 : 0; }

}  // namespace

std::optional<SteadyBody> SteadyBody::find(Walker& walker, const Loop& loop, Values arguments) {
  const Frame frame{*loop.subgraph.body, std::move(arguments)};
  if (frame.body.start == nullptr) return std::nullopt;
  Pattern pattern;
  const Position::Choice choice = walker.choose(*frame.body.start, pattern, frame);
  const Stage& stage = *choice.stage;
  const auto* kernels = std::get_if<Kernels>(&stage.work);
  if (kernels == nullptr || !kernels->loaded || stage.next != nullptr) return std::nullopt;

  // Contents that decide a shape must be the same in every round.
  const size_t own_arguments = frame.slots.size() - loop.subgraph.captures.size();
  const auto varies = [&](const onnx::Guards::Pin& pin) { return frame.body.start->live[pin.value] < own_arguments; };
  if (std::ranges::any_of(stage.guards.pins, varies)) return std::nullopt;

  SteadyBody body(choice, *kernels);
  const std::vector<Tensor> likes = likes_of(body.inputs_from(frame.slots));
  for (Shape& shape : kernels->loaded->executable().output_shapes(likes))
    body.outputs_.push_back({kernels->loaded->model->signature.outputs[body.outputs_.size()].dtype, std::move(shape)});
  if (!has_room_on_stream(*kernels->loaded, likes)) return std::nullopt;

  if (loop.scanned.empty()) {
    const std::vector<size_t> counters = body.ports_of(0);
    if (counters.size() > 1 || !body.match_condition(walker, frame.body.outputs[0], frame)) return std::nullopt;
    if (!counters.empty()) body.rounds_.counter = counters[0];
  }
  return body.match_results(walker, loop, frame, pattern) ? std::optional(std::move(body)) : std::nullopt;
}

std::vector<Stored> SteadyBody::inputs_from(const Values& arguments) const {
  std::vector<Stored> inputs;
  for (const auto& [index, is_size] : kernels_->sources) {
    if (is_size) {
      inputs.push_back(stored({DType::Float32, {0, choice_.sizes[index]}}));
    } else {
      const Operand& operand = choice_.stage->inputs[index];
      inputs.push_back(operand.constant ? stored(*operand.constant) : arguments[operand.slot.value()].storage);
    }
  }
  return inputs;
}

std::vector<size_t> SteadyBody::ports_of(size_t argument) const {
  std::vector<size_t> ports;
  for (size_t port = 0; port < kernels_->sources.size(); ++port) {
    const auto& [index, is_size] = kernels_->sources[port];
    if (!is_size && choice_.stage->inputs[index].slot == argument) ports.push_back(port);
  }
  return ports;
}

const onnx::Part::Result* SteadyBody::result_for(const Operand& operand) const {
  const std::vector<Stage::Output>& outputs = choice_.stage->outputs;
  const auto found = std::ranges::find(outputs, operand.slot, &Stage::Output::slot);
  return found == outputs.end() ? nullptr : &kernels_->results[found - outputs.begin()];
}

// It is computed by the plan, or else is true in every round.
bool SteadyBody::match_condition(Walker& walker, const Operand& operand, const Frame& frame) {
  const auto is_one_bool = [](const Tensor& tensor) { return tensor.dtype == DType::Bool && tensor.count() == 1; };
  if (const onnx::Part::Result* result = result_for(operand)) {
    rounds_.condition = result->port;
    if (result->port) return !result->counted_axis && is_one_bool(outputs_[*result->port]);
    return result->elements.size() == 1 && evaluate(result->elements[0], choice_.sizes) != 0;
  }
  const std::optional<Tensor> known = operand.slot == 1 ? walker.contents_of(frame.slots[1]) : operand.constant;
  return known && is_one_bool(*known) && ir::load_element(known->data, DType::Bool, 0).integer != 0;
}

bool SteadyBody::match_results(Walker& walker, const Loop& loop, const Frame& frame, Pattern& pattern) {
  const std::span<const Operand> outputs = std::span(frame.body.outputs).last(loop.states + loop.stacked.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Slot state = first_state_of(loop) + i;
    if (i < loop.states && outputs[i].slot == state) {
      results_.push_back({frame.slots[state].type});
      continue;
    }
    const onnx::Part::Result* result = result_for(outputs[i]);
    if (result == nullptr || !result->port || result->counted_axis) return false;
    results_.push_back({pattern.restored(result->type, walker.symbols()), result->port});
    if (i >= loop.states) continue;
    const Tensor& before = frame.slots[state].tensor();
    const Tensor& after = outputs_[*result->port];
    if (after.dtype != before.dtype || after.shape != before.shape) return false;
    for (const size_t input : ports_of(state)) rounds_.carried.push_back({*result->port, input});
  }
  return true;
}

std::optional<RoundsRun> SteadyBody::run(Walker& walker, const Values& arguments, const Rounds& rounds,
                                         Values& state) const {
  Workspace& workspace = walker.workspace();
  Request request{.outputs = std::vector<std::optional<Tensor>>(outputs_.size()),
                  .deterministic = walker.options().deterministic};
  const std::vector<Stored> inputs = inputs_from(arguments);
  for (const Stored& input : inputs) request.inputs.push_back(workspace.for_stream(*input));
  std::vector<Stored> outputs(outputs_.size());
  for (const Result& result : std::span(results_).first(state.size())) {
    if (!result.port) continue;
    const Stored& output = outputs[*result.port] =
        workspace.allocate(Memory::Device, like(result).dtype, like(result).shape);
    if (output->tensor.memory != Memory::Device && output->tensor.count() > 0) return std::nullopt;
    request.outputs[*result.port] = output->tensor;
  }

  const LoadedStage& stage = *kernels_->loaded;
  std::optional<RoundsRun> run = stage.executable().enqueue_rounds(workspace.stream().handle(), request, rounds);
  if (!run) return run;
  workspace.add_work(run->ticket, {});
  if (!workspace.is_on_callers_stream()) stage.engine.scheduler->count_lone_batch(false);
  for (size_t i = 0; i < state.size(); ++i) {
    const auto& [type, port] = results_[i];
    if (port) state[i] = {walker.symbols().widened(state[i].type, type), outputs[*port]};
  }
  return run;
}

}  // namespace lw::model
