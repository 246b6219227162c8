// A pipeline's stages: models, fused steps and the author's functions.
#include "model/call.h"

#include <algorithm>

#include "base/values.h"
#include "model/launch.h"
#include "scheduler/ladder.h"

namespace lw::model {
namespace {

// For a model that merges no requests, and so states no size of batch.
constexpr int64_t kMostUnmergedRows = 32;

bool takes_one_row(const Call& call) {
  const auto has_one_row = [](const TensorInfo& input) { return !input.shape.empty() && input.shape[0] == 1; };
  return call.takes_lists && std::ranges::any_of(call.callee.model->signature.inputs, has_one_row);
}

void check_row_for_each(const Call& call, size_t output, const Shape& shape, int64_t objects) {
  if (!shape.empty() && shape[0] == objects) return;
  const CompiledModel& callee = *call.callee.model;
  fail(ErrorKind::InvalidInput, "{}: output {}: expected a row for each of {} objects, got {}", callee.name,
       quote(callee.signature.outputs[output].name), objects, format_shape(shape));
}

int64_t count_in(Walker& walker, const Frame& frame, Slot count) {
  return *static_cast<const int64_t*>(walker.workspace().on_host(*frame.slots[count].storage).data);
}

// A list's objects and some spare rows, so that few sizes need graphs. Where the host does not wait, it is all of them.
Stored with_spare_rows(Walker& walker, const Task& task, size_t input) {
  const Frame& frame = task.frame;
  const Stored& list = task.inputs[input].storage;
  const auto count = frame.body.counts.find(task.stage.inputs[input].slot.value_or(0));
  if (count == frame.body.counts.end() || !walker.has_data() || walker.workspace().is_on_callers_stream()) return list;
  int64_t rows = count_in(walker, frame, count->second);
  if (rows > 0 && walker.model().engine.device->traits().pads_batches) rows = rung_at_or_above(rows);
  for (size_t other = 0; other < task.inputs.size(); ++other) {
    const auto own = frame.body.counts.find(task.stage.inputs[other].slot.value_or(0));
    if (own != frame.body.counts.end() && own->second == count->second)
      rows = std::min(rows, task.inputs[other].tensor().shape[0]);
  }
  return walker.workspace().take(list, 0, 0, rows);
}

Request rows_of(const Request& whole, int64_t first, int64_t count) {
  Request part{.is_counted = whole.is_counted};
  for (const Tensor& input : whole.inputs) part.inputs.push_back(rows_of(input, first, count));
  for (const std::optional<Tensor>& output : whole.outputs)
    part.outputs.push_back(output ? std::optional(rows_of(*output, first, count)) : std::nullopt);
  return part;
}

// Each size of batch needs its own tuning and graphs. Parts on the scheduler's ladder add none and waste no row, and
// the small ones merge with those of other frames.
std::vector<Request> parts_of_list(const Call& call, const LoadedStage& stage, const Request& whole, int64_t objects) {
  int64_t most = 1;
  if (objects > 0 && !takes_one_row(call)) {
    const std::vector<bool> has_rows = stage.executable().inputs_with_rows();
    if (call.callee.options.deterministic || std::ranges::count(has_rows, true) < std::ssize(whole.inputs))
      return {rows_of(whole, 0, objects)};
    Request one = rows_of(whole, 0, 1);
    most = stage.queue(call.callee.options)
               ->most_rows(stage.executable().admit(one), stage.engine.scheduler->lanes()->room());
    if (most == 1) most = kMostUnmergedRows;
  }
  std::vector<Request> parts;
  for (int64_t first = 0; first < objects; first += parts.back().inputs[0].shape[0])
    parts.push_back(rows_of(whole, first, rung_at_or_below(std::min(objects - first, most))));
  return parts;
}

// For lists of any length.
void warm(const Call& call, const Task& task, std::vector<Tensor> inputs, size_t callers) {
  const LoadedStage& stage = *call.callee.model->only_stage;
  const std::shared_ptr<ModelQueue> queue = stage.queue(call.callee.options);
  Request like{std::move(inputs), std::vector<std::optional<Tensor>>(task.stage.outputs.size())};
  if (call.takes_lists) {
    const auto most = static_cast<size_t>(rung_at_or_above(std::max<int64_t>(like.inputs[0].shape[0], 1)));
    for (Tensor& input : like.inputs) input.shape[0] = 1;
    return stage.engine.scheduler->warm(*queue, like, callers * most);
  }
  for (int64_t rows = 1;; rows = rung_at_or_above(rows + 1)) {
    bool has_longer = false;
    for (size_t i = 0; call.is_steps && i < like.inputs.size(); ++i) {
      if (!task.frame.body.counts.contains(task.stage.inputs[i].slot.value_or(0))) continue;
      const int64_t most = task.inputs[i].tensor().shape[0];
      like.inputs[i].shape[0] = std::min(rows, most);
      has_longer = has_longer || rows < most;
    }
    stage.engine.scheduler->warm(*queue, like, callers);
    if (!has_longer) return;
  }
}

// A model reads only the objects, but the steps after it find the spare rows that those before it had.
Values call_plan(Walker& walker, const Call& call, const Task& task, std::vector<Stored> inputs,
                 std::vector<Shape> shapes, int64_t objects) {
  const LoadedStage& stage = *call.callee.model->only_stage;
  Values values;
  if (!walker.has_data()) {
    if (const std::optional<size_t> callers = walker.rehearsal().callers) warm(call, task, likes_of(inputs), *callers);
    for (const Shape& shape : shapes)
      values.push_back({{}, stored({stage.model->signature.outputs[values.size()].dtype, shape})});
    return values;
  }
  Launch work{stage, call.callee.options, std::move(inputs)};
  work.is_counted = !call.is_steps;
  work.may_split = call.takes_lists;
  work.ends_in_wait = task.stage.next == nullptr;
  for (size_t i = 0; i < shapes.size(); ++i)
    work.outputs.push_back({std::move(shapes[i]), task.targets[i], task.stage.outputs[i].is_for_host});
  work.split = [&](const Request& whole) {
    std::vector<Request> parts = call.takes_lists ? parts_of_list(call, stage, whole, objects) : std::vector{whole};
    for (Request& part : parts)
      part.random_key = call.callee.random_keys ? call.callee.random_keys->next() : RandomKey();
    return parts;
  };
  for (Stored& output : launch(walker, work)) values.push_back({{}, std::move(output)});
  return values;
}

// A list without objects still has shapes, which one row of zeros shows.
std::optional<Values> walk_row_by_row(Walker& walker, const Call& call, const std::vector<Stored>& lists) {
  const int64_t objects = lists[0]->tensor.shape[0];
  Values outputs;
  for (int64_t row = 0; row < (walker.has_data() ? std::max<int64_t>(objects, 1) : 1); ++row) {
    std::vector<Stored> inputs;
    for (const Stored& list : lists) {
      const Tensor like = rows_of(Tensor{list->tensor.dtype, list->tensor.shape}, 0, 1);
      if (!walker.has_data()) {
        inputs.push_back(stored(like));
      } else {
        inputs.push_back(objects == 0 ? stored(zeros_like(like)) : walker.workspace().take(list, 0, row, 1));
      }
    }
    const std::optional<Values> results = walker.into(call.callee).run_model(inputs, {}, false);
    if (!results) return std::nullopt;
    for (size_t i = 0; i < results->size(); ++i) {
      const Stored& result = (*results)[i].storage;
      check_row_for_each(call, i, result->tensor.shape, 1);
      const Tensor whole = rows_of(Tensor{result->tensor.dtype, result->tensor.shape}, 0, objects);
      if (row == 0) {
        outputs.push_back({{},
                           walker.has_data() ? walker.workspace().allocate(Memory::Device, whole.dtype, whole.shape)
                                             : stored(whole)});
      }
      check_output(outputs[i].tensor(), call.callee.model->signature.outputs[i].name, whole.dtype, whole.shape);
      if (walker.has_data() && objects > 0) walker.workspace().put(*outputs[i].storage, 0, row, *result);
    }
  }
  return outputs;
}

// The function may keep what it is given, so it gets nothing that is borrowed, or that a later tensor could take.
Tensor argument(Workspace& workspace, const Stored& value, bool on_device) {
  if (on_device && value->is_held) return value->tensor;
  if (!on_device && workspace.on_host(*value).owner) return workspace.on_host(*value);
  const Stored copy =
      workspace.allocate_exactly(on_device ? Memory::Device : Memory::Host, value->tensor.dtype, value->tensor.shape);
  workspace.copy(*copy, *value);
  return copy->tensor;
}

}  // namespace

bool may_be(DType dtype, const Shape& shape, const TensorInfo& declared) {
  const auto agree = [](int64_t size, int64_t expected) { return size < 0 || expected < 0 || size == expected; };
  const TensorInfo& type = dtype == DType::Optional ? declared : when_present(declared);
  return dtype == type.dtype && (!type.has_shape || std::ranges::equal(shape, type.shape, agree));
}

std::optional<std::vector<Shape>> planned_shapes(const Call& call, std::vector<Tensor> inputs) {
  const CompiledModel& callee = *call.callee.model;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& declared = callee.signature.inputs[i];
    if (may_be(inputs[i].dtype, takes_one_row(call) ? rows_of(inputs[i], 0, 1).shape : inputs[i].shape, declared))
      continue;
    fail(ErrorKind::InvalidInput, "{}: input {}: expected {}, got {}", callee.name, quote(declared.name),
         format_type(declared), format_type(inputs[i]));
  }
  const int64_t rows = call.takes_lists ? inputs[0].shape[0] : 0;
  // A guard could fail for a part of a list, and hold for another.
  if (call.takes_lists && !callee.only_stage_guards.equalities.empty()) return std::nullopt;
  if (call.takes_lists && !takes_one_row(call) && callee.only_stage_for(inputs) == nullptr) return std::nullopt;
  for (Tensor& input : inputs) {
    if (call.takes_lists) input.shape[0] = 1;
  }
  const LoadedStage* stage = callee.only_stage_for(inputs);
  if (stage == nullptr || !stage->traits.is_planned) return std::nullopt;
  std::vector<Shape> shapes = stage->executable().output_shapes(inputs);
  for (size_t i = 0; call.takes_lists && i < shapes.size(); ++i) {
    check_row_for_each(call, i, shapes[i], 1);
    shapes[i][0] = rows;
  }
  return shapes;
}

Stored objects_of(Walker& walker, const Frame& frame, Slot slot, const Stored& list) {
  const auto count = frame.body.counts.find(slot);
  if (count == frame.body.counts.end()) return list;
  return walker.workspace().take(list, 0, 0, count_in(walker, frame, count->second));
}

std::optional<Values> run_work(Walker& walker, const Call& call, Task& task) {
  const bool knows_counts = walker.has_data() && !walker.workspace().is_on_callers_stream();
  const auto exact = [&](size_t i) {
    const Stored& value = task.inputs[i].storage;
    return knows_counts ? objects_of(walker, task.frame, task.stage.inputs[i].slot.value_or(0), value) : value;
  };
  std::vector<Stored> inputs;
  inputs.reserve(task.inputs.size());
  for (size_t i = 0; i < task.inputs.size(); ++i)
    inputs.push_back(call.is_steps || call.takes_lists ? with_spare_rows(walker, task, i) : exact(i));
  const int64_t objects = call.takes_lists ? exact(0)->tensor.shape[0] : 0;
  if (std::optional<std::vector<Shape>> shapes = planned_shapes(call, likes_of(inputs)))
    return call_plan(walker, call, task, std::move(inputs), *std::move(shapes), objects);

  if (!call.takes_lists) return walker.into(call.callee).run_model(inputs, task.targets, false);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = exact(i);
  if (objects == 0 || takes_one_row(call)) return walk_row_by_row(walker, call, inputs);
  std::optional<Values> outputs = walker.into(call.callee).run_model(inputs, {}, false);
  for (size_t i = 0; outputs && i < outputs->size(); ++i)
    check_row_for_each(call, i, (*outputs)[i].tensor().shape, objects);
  return outputs;
}

std::optional<Values> run_work(Walker& walker, const Function& function, Task& task) {
  if (!walker.has_data()) return std::nullopt;
  Workspace& workspace = walker.workspace();
  const Device& device = *walker.model().engine.device;
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const Stored objects =
        objects_of(walker, task.frame, task.stage.inputs[i].slot.value_or(0), task.inputs[i].storage);
    inputs.push_back(argument(workspace, objects, function.on_device && device.traits().runs_plans));
  }
  workspace.wait();

  Values outputs(function.output_types.size());
  const auto give = [&](size_t position, Tensor tensor) {
    if (position >= outputs.size())
      fail(ErrorKind::InvalidInput, "expected {} outputs, got output {}", outputs.size(), position);
    const DType dtype = function.output_types[position];
    if (tensor.dtype != dtype || (tensor.data == nullptr && tensor.count() > 0)) {
      fail(ErrorKind::InvalidInput, "output {}: expected {}, got {}", position, name_of(dtype),
           tensor.dtype == dtype ? "a null pointer" : format_type(tensor));
    }
    if (tensor.count() > 0) tensor.memory = device.locate(tensor, "output", text("{}", position));
    Stored placed =
        place(workspace, tensor, {{}, task.targets[position], task.stage.outputs[position].is_for_host}, false);
    if (!placed) placed = workspace.allocate(Memory::Host, dtype, tensor.shape);
    workspace.copy(*placed, *stored(tensor));
    workspace.wait();
    outputs[position].storage = std::move(placed);
  };
  try {
    workspace.while_outside([&] { function.call(device.name(), std::move(inputs), give); });
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", task.stage.name, error.what());
  }
  if (const auto missing = std::ranges::find(outputs, nullptr, &Value::storage); missing != outputs.end())
    fail(ErrorKind::InvalidInput, "{} did not give output {}", task.stage.name, missing - outputs.begin());
  return outputs;
}

}  // namespace lw::model
