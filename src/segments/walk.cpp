#include "segments/walk.h"

#include <algorithm>

#include "onnx/lower.h"
#include "ort/region.h"
#include "segments/foreign.h"

namespace lw::segments {
namespace {

// Smaller tensors share one copy to and from the host with their neighbours, which costs less than a copy each.
constexpr size_t kLeastBytesKeptOnDevice = size_t{16} << 10U;

bool conforms(const Tensor& tensor, const ValueType& type) {
  const auto fits = [](int64_t size, const Dim& dim) { return dim.is_symbol || dim.number == size; };
  return type.shape && tensor.dtype == type.dtype && std::ranges::equal(tensor.shape, *type.shape, fits);
}

void compute_elements(const onnx::Part::Result& result, std::span<const int64_t> sizes, Value& value) {
  Shape shape;
  for (const Dim& dim : value.type.shape.value_or(std::vector<Dim>())) shape.push_back(dim.number);
  const std::vector<int64_t> elements = evaluate(result.elements, sizes);
  value.tensor = integer_tensor(value.type.dtype, shape, elements);
  for (size_t i = 0; i < elements.size(); ++i) {
    const bool is_size = elements[i] >= 0 && elements[i] <= ir::kLargestCount;
    if (!is_size && !result.elements[i].constant()) value.type.contents.reset();
  }
}

}  // namespace

Value find_value(const Program& program, const onnx::Names& names, const Values& values, std::string_view name) {
  const onnx::StoredTensor* stored = program.block().initializer(name);
  if (stored == nullptr) return values.at(std::ranges::find(names, name) - names.begin());
  if (!stored->tensor)
    fail(ErrorKind::Unsupported, "{}: {} tensors are not supported as outputs", quote(name), stored->kind);
  return constant_value(resident(*stored->tensor));
}

Values Walk::model_inputs(std::span<const Tensor> tensors) {
  std::map<std::string_view, Dim> named;
  Values values;
  for (const TensorInfo& input : context_.model.signature.inputs) {
    if (!is_plain(input.dtype)) {
      values.push_back(foreign_input(context_, input, has_data() ? &tensors[values.size()] : nullptr));
      continue;
    }
    Value value{{input.dtype}};
    std::vector<Dim> shape = onnx::fixed_dims(input.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (input.shape[axis] >= 0) continue;
      const std::string& name = input.dim_names[axis];
      shape[axis] = symbols_.fresh();
      if (onnx::names_one_size(name, input)) shape[axis] = named.emplace(name, shape[axis]).first->second;
    }
    if (input.has_shape) value.type.shape = std::move(shape);
    if (options_.knowledge != Knowledge::Types) {
      value.tensor = tensors[values.size()];
      if (!input.has_shape) value.type = symbols_.any_like(value.tensor);
      value.is_on_device = has_data() && value.tensor.memory == Memory::Device;
    }
    values.push_back(std::move(value));
  }
  return values;
}

std::optional<Values> Walk::run(Program& program, Values inputs, Targets targets) {
  Position* position = &program.start();
  std::optional<Values> live = Values();
  for (const std::string_view name : position->live)
    live->push_back(find_value(program, program.block().inputs(), inputs, name));
  inputs.clear();
  while (live && !position->pending.empty()) live = step(program, position, *std::move(live), targets);
  if (!live) return std::nullopt;
  Values outputs;
  for (const std::string_view name : program.block().outputs())
    outputs.push_back(find_value(program, position->live, *live, name));
  return outputs;
}

std::optional<Values> Walk::rehearse(Program& program, Values inputs) const {
  Walk walk(context_, {Knowledge::Types});
  walk.symbols_ = symbols_;
  return walk.run(program, std::move(inputs));
}

std::optional<Values> Walk::step(Program& program, Position*& position, Values live, Targets targets) {
  Pattern pattern(live, position->live, options_.knowledge != Knowledge::Types);
  const Program::Choice choice = choose(program, *position, pattern, live);
  if (!choice.stage) return std::nullopt;
  const Stage& stage = *choice.stage;
  if (!has_data() && std::ranges::count(stages_, choice.stage) == 0) stages_.push_back(choice.stage);

  std::optional<Values> results;
  if (const auto* segment = std::get_if<Segment>(&stage.work)) {
    const auto is_counted = [](const onnx::Part::Result& result) { return result.counted_axis.has_value(); };
    results = run_segment(program, choice, pattern, live, targets);
    if (options_.knowledge == Knowledge::Shapes && std::ranges::any_of(segment->part.results, is_counted))
      return std::nullopt;
  } else if (options_.knowledge == Knowledge::Shapes) {
    return std::nullopt;
  } else if (const auto* fallback = std::get_if<Fallback>(&stage.work)) {
    results = run_region(*fallback, live);
  } else {
    results = run_control(*this, std::get<Control>(stage.work),
                          [&](std::string_view name) { return find_value(program, position->live, live, name); });
  }
  if (!results) return std::nullopt;
  Values next;
  next.reserve(stage.kept.size());
  for (const size_t index : stage.kept)
    next.push_back(std::move(index < live.size() ? live[index] : results->at(index - live.size())));
  position = stage.next;
  return next;
}

Program::Choice Walk::choose(Program& program, Position& position, const Pattern& pattern, Values& live) {
  if (options_.knowledge == Knowledge::Types) return program.choose(position, pattern.types, nullptr);
  onnx::Sample sample{pattern.sizes};
  if (has_data()) sample.contents = [&](size_t value) { return on_host(live[value]); };
  try {
    Program::Choice choice = program.choose(position, pattern.types, &sample);
    if (choice.is_new) context_.announce();
    if (choice.is_new && has_data() && std::holds_alternative<Segment>(choice.stage->work))
      ++*context_.engine.variants_compiled;
    return choice;
  } catch (const Error& error) {
    // The model has loaded, so it is this request's ranks, sizes or contents that do not fit.
    throw Error(error.kind() == ErrorKind::InvalidModel ? ErrorKind::InvalidInput : error.kind(), error.what());
  }
}

Values Walk::run_segment(const Program& program, const Program::Choice& choice, Pattern& pattern, const Values& live,
                         Targets targets) {
  const auto& segment = std::get<Segment>(choice.stage->work);
  const bool has_shapes = options_.knowledge != Knowledge::Types;
  const Request done = has_shapes && segment.loaded ? run_plan(program, choice, live, targets) : Request{};
  const auto restore = [&](std::optional<std::vector<Dim>>& dims) {
    for (size_t i = 0; dims && i < dims->size(); ++i) {
      Dim& dim = (*dims)[i];
      while (dim.is_symbol && dim.number >= std::ssize(pattern.symbols)) pattern.symbols.push_back(symbols_.fresh());
      if (dim.is_symbol) dim = pattern.symbols[dim.number];
    }
  };
  Values values;
  for (const onnx::Part::Result& result : segment.part.results) {
    Value& value = values.emplace_back(Value{.type = result.type, .is_ours = true});
    restore(value.type.shape);
    restore(value.type.contents);
    if (!has_shapes) continue;
    if (!result.port) {
      compute_elements(result, choice.sizes, value);
      continue;
    }
    value.tensor = done.outputs[*result.port].value_or(Tensor{});
    if (!has_data()) continue;
    value.is_on_device = value.tensor.memory == Memory::Device;
    if (!result.counted_axis) continue;
    const double count = to_doubles(done.outputs[*result.port + 1].value_or(Tensor{})).at(0);
    value.tensor = take(value.tensor, *result.counted_axis, 0, static_cast<int64_t>(count));
  }
  return values;
}

Request Walk::run_plan(const Program& program, const Program::Choice& choice, const Values& live, Targets targets) {
  const auto& segment = std::get<Segment>(choice.stage->work);
  const onnx::Part& part = segment.part;
  Scheduler& scheduler = *context_.engine.scheduler;
  Device& device = *context_.engine.device;
  const std::shared_ptr<ModelQueue> queue = segment.loaded->queue(scheduler, options_.queue);
  Request request{.random_key = options_.random_key.for_stage(plans_run_++)};
  for (const onnx::Part::Source& source : part.sources)
    request.inputs.push_back(source.is_size ? Tensor::allocate(DType::Float32, {0, choice.sizes[source.index]})
                                            : live[source.index].tensor);
  const std::vector<Shape> shapes = segment.loaded->executable().output_shapes(request.inputs);
  request.outputs.resize(shapes.size());
  const auto layout = [&](size_t port) { return Tensor{part.signature.outputs[port].dtype, shapes[port]}; };
  if (!has_data()) {
    scheduler.warm(*queue, request, options_.callers);
    for (size_t port = 0; port < shapes.size(); ++port) request.outputs[port] = layout(port);
    return request;
  }

  // Under a budget, what waiting requests held on the device could leave no room for the arena that they wait for.
  const bool may_keep = device.budget()->figures().limit == 0;
  const onnx::Names& outputs = program.block().outputs();
  for (size_t i = 0; i < part.results.size(); ++i) {
    const std::optional<size_t> port = part.results[i].port;
    if (!port || part.results[i].counted_axis) continue;
    const auto output = static_cast<size_t>(std::ranges::find(outputs, choice.stage->results[i]) - outputs.begin());
    if (output < targets.size()) {
      request.outputs[*port] = targets[output];
    } else if (may_keep && !segment.is_read_by_region[i] && layout(*port).bytes() >= kLeastBytesKeptOnDevice) {
      request.outputs[*port] = device.allocate(Memory::Device, layout(*port).dtype, shapes[*port]);
    }
  }
  if (options_.caller_waits) return scheduler.run(queue, std::move(request));
  // `run` would tell the device that it is safe to capture a graph.
  return scheduler.submit(queue, std::move(request))->get();
}

Values Walk::run_region(const Fallback& fallback, Values& live) {
  std::vector<ort::Region::Operand> outputs;
  if (has_data()) {
    const trace::Span span(trace::Kind::Fallback, [&] {
      return trace::Subject{context_.engine.device->name(), context_.model.name, join(fallback.reasons, "; ")};
    });
    std::vector<ort::Region::Operand> inputs;
    inputs.reserve(fallback.sources.size());
    for (const size_t source : fallback.sources) inputs.push_back({on_host(live[source]), live[source].foreign});
    outputs = fallback.region->run(inputs);
  }
  Values values;
  for (const ValueType& inferred : fallback.region->output_types()) {
    Value value{.type = symbols_.loosened(inferred), .is_ours = true};
    if (has_data()) {
      value.tensor = std::move(outputs[values.size()].tensor);
      value.foreign = std::move(outputs[values.size()].foreign);
      if (!value.foreign && !conforms(value.tensor, inferred)) value.type = symbols_.any_like(value.tensor);
    } else if (value.type.shape && value.type.shape->empty()) {
      value.type.shape.reset();
    }
    values.push_back(std::move(value));
  }
  return values;
}

}  // namespace lw::segments
