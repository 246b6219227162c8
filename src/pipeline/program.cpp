#include "pipeline/program.h"

#include <algorithm>
#include <set>

#include "device/plan_loader.h"
#include "plan/plan.h"
#include "reference/reference_device.h"

namespace lw::pipeline {
namespace {

using Nodes = std::vector<std::shared_ptr<const Node>>;

// Enough to keep the models' batches full. More would only hold more memory and threads.
constexpr int kMostRequestsOnTheirWay = 32;

bool is_step(const Node& node) { return std::holds_alternative<Step>(node.operation); }

// The models' own: their highest priority, and deterministic if any is.
QueueOptions options_for(const Nodes& nodes, const Device& device) {
  std::optional<Priority> priority;
  bool deterministic = false;
  for (const auto& node : nodes) {
    const auto* model = std::get_if<Callee>(&node->operation);
    if (model == nullptr) continue;
    if (model->device.get() != &device)
      fail(ErrorKind::InvalidArgument, "{} was loaded by another runtime than the pipeline's", node->name);
    priority = std::max(priority.value_or(Priority::Low), model->queue->options.priority);
    deterministic = deterministic || model->queue->options.deterministic;
  }
  return {.priority = priority.value_or(Priority::Normal),
          .deterministic = deterministic,
          .most_flights = kMostRequestsOnTheirWay};
}

class Compiler {
 public:
  Compiler(Program& program, const std::vector<NamedWire>& outputs, std::shared_ptr<Scheduler> scheduler)
      : program_(program),
        outputs_(outputs),
        pending_(nodes_behind(outputs)),
        engine_{program.device, std::move(scheduler)} {}

  void run() && {
    program_.options = options_for(pending_, *program_.device);
    for (const auto& node : take([](const Node& any) { return std::holds_alternative<Input>(any.operation); }))
      add_input_slot(node);
    while (!pending_.empty()) {
      if (const Nodes steps = take_steps(); !steps.empty()) add_steps(steps);
      for (const auto& node : take([](const Node& any) { return !is_step(any); })) add_call(node);
    }
    for (const auto& [name, wire] : outputs_) add_output(name, wire);
  }

 private:
  // Those that are wanted and read only what has been taken.
  Nodes take(const std::function<bool(const Node&)>& is_wanted) {
    Nodes taken;
    const auto is_ready = [&](const Wire& wire) { return done_.contains(wire.node->number); };
    for (std::shared_ptr<const Node>& node : pending_) {
      if (!std::ranges::all_of(node->inputs, is_ready) || !is_wanted(*node)) continue;
      done_.insert(node->number);
      taken.push_back(std::move(node));
    }
    std::erase(pending_, nullptr);
    return taken;
  }

  Nodes take_steps() {
    std::set<uint64_t> uncounted;
    return take([&](const Node& node) {
      const auto* step = std::get_if<Step>(&node.operation);
      if (step == nullptr) return false;
      if (step->role == Step::Role::Finds) uncounted.insert(node.number);
      return step->role != Step::Role::Crops || !uncounted.contains(node.outputs[0].list);
    });
  }

  static std::pair<uint64_t, size_t> key_of(const Wire& wire) { return {wire.node->number, wire.output}; }

  size_t add_slot(const Wire& wire) {
    Slot slot{.port = wire.port(), .last_stage = program_.stages.size()};
    if (const auto count = counts_.find(slot.port.list); count != counts_.end()) slot.count = count->second;
    program_.slots.push_back(std::move(slot));
    return slots_[key_of(wire)] = program_.slots.size() - 1;
  }

  size_t read_slot(const Wire& wire, bool on_device) {
    const size_t number = slots_.at(key_of(wire));
    program_.slots[number].last_stage = program_.stages.size();
    program_.slots[number].device_readers += on_device ? 1 : 0;
    return number;
  }

  void add_input_slot(const std::shared_ptr<const Node>& node) {
    TensorInfo type = node->outputs[0].type;
    if (std::ranges::count(program_.signature.inputs, type.name, &TensorInfo::name) > 0)
      fail(ErrorKind::InvalidArgument, "the pipeline has two inputs named {}", quote(type.name));
    const bool is_image = std::get<Input>(node->operation).is_image;
    program_.slots[add_slot({node})].is_image = is_image;
    type.has_shape = type.has_shape && !is_image;
    program_.signature.inputs.push_back(std::move(type));
  }

  void add_output(const std::string& name, const Wire& wire) {
    const size_t number = slots_.at(key_of(wire));
    Slot& slot = program_.slots[number];
    if (std::ranges::count(program_.signature.outputs, name, &TensorInfo::name) > 0)
      fail(ErrorKind::InvalidArgument, "the pipeline has two outputs named {}", quote(name));
    if (slot.output || number < program_.signature.inputs.size())
      fail(ErrorKind::InvalidArgument, "output {} is an input or another output of the pipeline", quote(name));
    slot.output = program_.outputs.size();
    program_.outputs.push_back(number);
    program_.signature.outputs.emplace_back(slot.port.type).name = name;
  }

  void add_call(const std::shared_ptr<const Node>& node) {
    Stage stage{node->name};
    const auto* function = std::get_if<Function>(&node->operation);
    if (function != nullptr) {
      stage.work = *function;
    } else {
      stage.work = std::get<Callee>(node->operation);
    }
    for (const Wire& wire : node->inputs)
      stage.inputs.push_back(read_slot(wire, function == nullptr || function->on_device));
    for (size_t i = 0; i < node->outputs.size(); ++i) stage.outputs.push_back(add_slot({node, i}));
    program_.stages.push_back(std::move(stage));
  }

  bool is_needed(const Wire& wire) const {
    return std::ranges::count(outputs_, wire, &NamedWire::wire) > 0 ||
           std::ranges::any_of(pending_, [&](const auto& node) { return std::ranges::count(node->inputs, wire) > 0; });
  }

  void add_steps(const Nodes& nodes) {
    Stage stage{.name = join(nodes, " + ", [](const auto& node) { return node->name; }), .is_steps = true};
    ir::Builder b;
    Signature signature;
    std::map<uint64_t, ir::Expr> lists;
    std::map<std::pair<uint64_t, size_t>, ir::Value> values;
    Operands results;
    const auto give = [&](const Wire& wire) {
      results.push_back(values.at(key_of(wire)));
      signature.outputs.push_back(wire.port().type);
      return stage.outputs.emplace_back(add_slot(wire));
    };
    for (const auto& node : nodes) {
      const Step& step = std::get<Step>(node->operation);
      b.set_origin(node->name);
      Operands operands;
      for (const Wire& wire : node->inputs) {
        if (!values.contains(key_of(wire))) {
          const ir::Value input = values[key_of(wire)] = add_input(b, wire.port(), step.ranks[operands.size()], lists);
          TensorInfo& type = signature.inputs.emplace_back(wire.port().type);
          type.has_shape = true;
          type.shape.resize(b.rank(input), -1);
          type.dim_names.resize(b.rank(input));
          stage.inputs.push_back(read_slot(wire, true));
        }
        operands.push_back(values[key_of(wire)]);
      }
      Operands own = step.lower(b, operands);
      for (size_t i = 0; i < own.size(); ++i) values[{node->number, i}] = own[i];
      if (step.role == Step::Role::Finds) {
        own.pop_back();
        const size_t count = counts_[node->number] = give({node, own.size()});
        program_.slots[count].is_count = true;
      }
      for (size_t i = 0; i < own.size(); ++i) {
        if (is_needed({node, i})) give({node, i});
      }
    }
    stage.work = load(stage.name, std::move(b).finish(results), signature);
    program_.stages.push_back(std::move(stage));
  }

  Callee load(const std::string& name, ir::Graph graph, const Signature& signature) {
    if (!engine_.device->traits().runs_plans) {
      engine_.device = reference::open_device();
      const auto lanes = static_cast<size_t>(engine_.device->traits().default_lanes);
      engine_.scheduler =
          std::make_shared<Scheduler>(engine_.device, Scheduler::Limits{lanes, kMostRequestsOnTheirWay});
    }
    // One image fills the device. A batch of them would add copies, and send a frame up again as padding.
    const bool reads_images = std::ranges::count(signature.inputs, DType::UInt8, &TensorInfo::dtype) > 0;
    const passes::RowIndependence rows = passes::prove_rows_independent(graph);
    plan::Plan plan = plan::make_plan(std::move(graph), signature, Precision::Default, !reads_images);
    if (reads_images) plan.batching.rows = rows;

    const QueueOptions options{
        .priority = program_.options.priority, .deterministic = program_.options.deterministic, .is_segment = true};
    Callee callee = engine_;
    callee.queue =
        callee.scheduler->open_queue(std::make_shared<const LoadedModel>(LoadedModel{
                                         name, signature, PlanLoader().load(*callee.device, std::move(plan), name)}),
                                     options);
    return callee;
  }

  Program& program_;
  const std::vector<NamedWire>& outputs_;
  Nodes pending_;
  Callee engine_;  // where steps run; it has no queue
  std::set<uint64_t> done_;
  std::map<std::pair<uint64_t, size_t>, size_t> slots_;
  std::map<uint64_t, size_t> counts_;  // by list
};

}  // namespace

Program::Program(const std::vector<NamedWire>& wires, std::shared_ptr<Device> device,
                 std::shared_ptr<Scheduler> scheduler)
    : name("the pipeline"), device(std::move(device)) {
  if (wires.empty()) fail(ErrorKind::InvalidArgument, "a pipeline needs an output");
  try {
    Compiler(*this, wires, std::move(scheduler)).run();
  } catch (const Error& error) {
    throw Error(error.kind() == ErrorKind::InvalidModel ? ErrorKind::InvalidArgument : error.kind(), error.what());
  }
}

std::vector<Tensor> Program::checked(std::vector<Tensor> inputs) const {
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3 || size == 4; };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!slots[i].is_image) continue;
    Shape shape = inputs[i].shape;
    if (shape.size() == 2) shape.push_back(1);
    if (shape.size() != 3 || !is_channels(shape[2]) || inputs[i].count() == 0) {
      const bool is_planar = shape.size() == 3 && is_channels(shape[0]) && inputs[i].count() > 0;
      fail(ErrorKind::InvalidInput,
           "input {}: expected one image that is not empty, as uint8 [height, width] or [height, width, channels] with "
           "1, "
           "3 or 4 channels, got {}{}",
           quote(signature.inputs[i].name), format_type(inputs[i]), is_planar ? "; put the channels last" : "");
    }
    inputs[i].shape = std::move(shape);
  }
  return inputs;
}

}  // namespace lw::pipeline
