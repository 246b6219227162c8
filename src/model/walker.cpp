#include "model/walker.h"

#include <algorithm>

#include "base/values.h"
#include "ir/arithmetic.h"
#include "ort/library.h"
#include "ort/values.h"

namespace lw::model {
namespace {

Value read(const Frame& frame, const Operand& operand) {
  if (operand.constant) return constant_value(*operand.constant);
  return operand.slot ? frame.slots[*operand.slot] : Value();
}

// A result goes straight to a target on the host only if no stage wants it on the device.
Targets targets_of(const Stage& stage, const Body& body, const Targets& targets) {
  Targets own(stage.outputs.size());
  for (size_t i = 0; i < own.size() && !targets.empty(); ++i) {
    const Stage::Output& output = stage.outputs[i];
    const auto found = std::ranges::find(body.outputs, std::optional(output.slot), &Operand::slot);
    const Target* target = found == body.outputs.end() ? nullptr : targets[found - body.outputs.begin()];
    if (target == nullptr || body.counts.contains(output.slot)) continue;
    const Memory memory = target->given ? target->given->memory : target->memory;
    if (memory == Memory::Device || !output.is_read_later || output.is_for_host) own[i] = target;
  }
  return own;
}

Tensor all_on_host(Workspace& workspace, Storage& storage) {  // NOLINT(misc-no-recursion)
  const Tensor& tensor = storage.tensor;
  if (is_flat(tensor.dtype)) return workspace.on_host(storage);
  if (items_of(tensor).empty()) return tensor;
  std::vector<Tensor> items;
  for (const Tensor& item : items_of(tensor)) items.push_back(all_on_host(workspace, *workspace.borrow(item)));
  return make_container(tensor.dtype, std::move(items));
}

// A scalar that decides a size is most often a length.
Tensor guess_like(const Tensor& tensor) {
  constexpr int64_t kLength = 64;
  return tensor.dtype == DType::Float32 ? Tensor::copy_of(tensor.dtype, tensor.shape, std::vector<float>{kLength})
                                        : integer_tensor(tensor.dtype, tensor.shape, {&kLength, 1});
}

}  // namespace

Walker Walker::into(const Instance& callee) const {
  if (!has_data()) return {*callee.model, callee.options, *rehearsal_};
  Walker walker(*callee.model, callee.options, *workspace_, cancellation_,
                callee.random_keys ? callee.random_keys->next() : RandomKey());
  walker.is_call_ = true;
  return walker;
}

Walker Walker::rehearsing(Rehearsal& rehearsal) const {
  Walker walker(model_, options_, rehearsal);
  walker.symbols_ = symbols_;
  return walker;
}

std::optional<Tensor> Walker::contents_of(const Value& value) const {
  if (has_data()) return workspace_->on_host(*value.storage);
  const bool is_known = has_shapes() && (value.tensor().data != nullptr || value.tensor().count() == 0);
  return is_known ? std::optional(value.tensor()) : std::nullopt;
}

void Walker::check_patience() const {
  if (cancellation_ != nullptr) cancellation_->throw_if_due(model_.name);
}

Request Walker::queue_for(const LoadedStage& stage, const QueueOptions& options, Request request) const {
  Patience patience;
  if (cancellation_ != nullptr) patience.should_cancel = [this] { return is_to_stop(); };
  try {
    return stage.engine.scheduler->run(stage.queue(options), std::move(request), patience);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Cancelled) check_patience();
    throw;
  }
}

Value Walker::input_value(const TensorInfo& declared, ValueType type, const Stored& given) const {
  if (type.foreign.empty() || !has_data()) return {std::move(type), given};
  // It keeps the memory that ONNX Runtime borrows.
  const Stored kept = stored(all_on_host(*workspace_, *given));
  return {std::move(type), kept, ort::to_ort(model_.library(), kept->tensor, declared)};
}

std::optional<Values> Walker::run_model(std::vector<Stored> inputs, const Targets& targets, bool keeps_spare_rows) {
  std::vector<Tensor> tensors = likes_of(inputs);
  const CompiledModel::Entry& entry = model_.entry_for(tensors);
  tensors.clear();
  for (const size_t input : entry.inputs) tensors.push_back({inputs[input]->tensor.dtype, inputs[input]->tensor.shape});
  std::vector<ValueType> types = entry.hints ? entry.hints->types_in(tensors) : std::vector<ValueType>(tensors.size());
  Frame frame{entry.body};
  for (size_t i = 0; i < types.size(); ++i) {
    const Stored& given = inputs[entry.inputs[i]];
    frame.slots.push_back(entry.hints ? input_value(entry.hints->inputs()[i], std::move(types[i]), given)
                                      : Value{{}, given});
  }
  inputs.clear();
  std::optional<Values> outputs;
  try {
    outputs = run_frame(frame, targets);
  } catch (const Error& error) {
    const std::string hint = entry.hints ? entry.hints->disagreement_in(tensors) : "";
    if (error.kind() != ErrorKind::InvalidInput || hint.empty()) throw;
    fail(error.kind(), "{}\n  by the names of the dimensions, {}", error.what(), hint);
  }
  for (size_t i = 0; outputs && has_data() && i < outputs->size(); ++i) {
    Value& output = (*outputs)[i];
    if (output.foreign) output = {{}, stored(ort::copy_from_ort(model_.library(), output.foreign.get()), true)};
    if (const std::optional<Slot> slot = entry.body.outputs[i].slot; slot && !keeps_spare_rows)
      output.storage = objects_of(*this, frame, *slot, output.storage);
  }
  return outputs;
}

std::optional<Values> Walker::run_on_types() {
  Values inputs;
  if (!model_.main.hints) return std::nullopt;
  for (const ValueType& type : model_.main.hints->likely_types()) inputs.push_back({type});
  return run_body(model_.main.body, std::move(inputs));
}

std::optional<Values> Walker::run_body(const Body& body, Values inputs, const Targets& targets) {
  Frame frame{body, std::move(inputs)};
  return run_frame(frame, targets);
}

std::optional<Values> Walker::run_frame(Frame& frame, const Targets& targets) {
  for (Position* position = frame.body.start; position != nullptr;) {
    check_patience();
    Pattern pattern;
    const Position::Choice choice = choose(*position, pattern, frame);
    if (!choice.stage) return std::nullopt;
    const Stage& stage = *choice.stage;
    if (!has_data() && std::ranges::count(rehearsal_->stages, choice.stage) == 0)
      rehearsal_->stages.push_back(choice.stage);

    Task task{stage, choice.sizes, pattern, frame, {}, targets_of(stage, frame.body, targets)};
    task.inputs.reserve(stage.inputs.size());
    for (const Operand& operand : stage.inputs) task.inputs.push_back(read(frame, operand));
    for (const Slot slot : stage.dead) frame.slots[slot] = {};
    std::optional<Values> results =
        std::visit([&](const auto& work) { return run_work(*this, work, task); }, stage.work);
    if (!results) return std::nullopt;
    for (size_t i = 0; i < results->size(); ++i) {
      const Slot slot = stage.outputs[i].slot;
      frame.slots.resize(std::max(frame.slots.size(), slot + 1));
      frame.slots[slot] = std::move((*results)[i]);
    }
    position = stage.next;
  }
  Values outputs;
  outputs.reserve(frame.body.outputs.size());
  for (const Operand& operand : frame.body.outputs) outputs.push_back(read(frame, operand));
  return outputs;
}

Position::Choice Walker::choose(Position& position, Pattern& pattern, const Frame& frame) const {
  for (const Slot slot : position.live) pattern.add(frame.slots[slot]);
  if (!has_shapes()) return position.choose(pattern.types, nullptr);
  const auto contents = [&](size_t live) -> std::optional<Tensor> {
    const Value& value = frame.slots[position.live[live]];
    std::optional<Tensor> known = contents_of(value);
    const DType dtype = value.tensor().dtype;
    const bool may_be_length =
        value.tensor().count() == 1 && (dtype == DType::Float32 || dtype == DType::Int64 || dtype == DType::Int32);
    if (known || !may_be_length || !rehearsal_->may_guess) return known;
    rehearsal_->doubt(Rehearsal::Sizes::Guessed);
    return guess_like(value.tensor());
  };
  const onnx::Sample sample{pattern.sizes, contents};
  try {
    Position::Choice choice = position.choose(pattern.types, &sample);
    if (choice.is_new && has_data() && std::holds_alternative<Kernels>(choice.stage->work))
      ++*model_.engine.variants_compiled;
    return choice;
  } catch (const Error& error) {
    // The model has loaded, so it is this request's ranks, sizes or contents that do not fit.
    if (error.kind() != ErrorKind::InvalidModel) throw;
    throw Error(ErrorKind::InvalidInput, error.what());
  }
}

}  // namespace lw::model
