#include "model/pipeline/from_wires.h"

#include <algorithm>
#include <set>

#include "model/plan_loader.h"
#include "plan/plan.h"

namespace lw::pipeline {
namespace {

using model::Call;
using model::CompiledModel;
using model::Slot;
using model::Stage;
using Nodes = std::vector<std::shared_ptr<const Node>>;

// Enough to keep the models' batches full. More would only hold more memory and threads.
constexpr int kMostRequestsOnTheirWay = 32;

bool is_step(const Node& node) { return std::holds_alternative<Step>(node.operation); }

// The models' own: their highest priority, and deterministic if any is.
QueueOptions options_for(const Nodes& nodes, const Device& device) {
  std::optional<Priority> priority;
  bool deterministic = false;
  for (const auto& node : nodes) {
    const auto* model = std::get_if<Call>(&node->operation);
    if (model == nullptr) continue;
    if (model->callee.model->engine.device.get() != &device)
      fail(ErrorKind::InvalidArgument, "{} was loaded by another runtime than the pipeline's", node->name);
    priority = std::max(priority.value_or(Priority::Low), model->callee.options.priority);
    deterministic = deterministic || model->callee.options.deterministic;
  }
  return {.priority = priority.value_or(Priority::Normal),
          .deterministic = deterministic,
          .most_running = kMostRequestsOnTheirWay};
}

// A grey image gets its axis of channels.
void prepare_image(Tensor& image, const std::string& name) {
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3 || size == 4; };
  Shape shape = image.shape;
  if (shape.size() == 2) shape.push_back(1);
  if (shape.size() != 3 || !is_channels(shape[2]) || image.count() == 0) {
    const bool is_planar = shape.size() == 3 && is_channels(shape[0]) && image.count() > 0;
    fail(ErrorKind::InvalidInput,
         "input {}: expected one image that is not empty, as uint8 [height, width] or [height, width, channels] with "
         "1, 3 or 4 channels, got {}{}",
         quote(name), format_type(image), is_planar ? "; put the channels last" : "");
  }
  image.shape = std::move(shape);
}

class Compiler {
 public:
  Compiler(CompiledModel& pipeline, const std::vector<NamedWire>& outputs)
      : pipeline_(pipeline),
        body_(pipeline.main.body),
        outputs_(outputs),
        pending_(nodes_behind(outputs)),
        options_(options_for(pending_, *pipeline.engine.device)),
        engine_(pipeline.engine) {}

  QueueOptions run() && {
    add_inputs(take([](const Node& any) { return std::holds_alternative<Input>(any.operation); }));
    while (!pending_.empty()) {
      if (const Nodes steps = take_steps(); !steps.empty()) add_steps(steps);
      for (const auto& node : take([](const Node& any) { return !is_step(any); })) add_call(node);
    }
    for (const auto& [name, wire] : outputs_) add_output(name, wire);
    for (Slot slot = 0; slot < uses_.size(); ++slot) {
      const bool is_output = std::ranges::count(body_.outputs, std::optional(slot), &model::Operand::slot) > 0;
      if (const std::optional<size_t> last = uses_[slot].last_reader; last && !is_output && !uses_[slot].is_count)
        stages_[*last].dead.push_back(slot);
    }
    for (Stage& stage : stages_) {
      for (Stage::Output& output : stage.outputs) {
        output.is_for_host = !uses_[output.slot].is_read_by_device;
        output.is_read_later = uses_[output.slot].last_reader.has_value();
      }
      body_.append(std::move(stage));
    }
    return options_;
  }

 private:
  struct Use {
    std::optional<size_t> last_reader;
    bool is_read_by_device = false;
    bool is_count = false;
  };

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

  Slot add_slot(const Wire& wire) {
    const Slot slot = slots_[key_of(wire)] = uses_.size();
    uses_.emplace_back();
    if (const auto count = counts_.find(wire.port().list); count != counts_.end()) body_.counts[slot] = count->second;
    return slot;
  }

  model::Operand read_slot(const Wire& wire, bool on_device) {
    const Slot slot = slots_.at(key_of(wire));
    uses_[slot].last_reader = stages_.size();
    uses_[slot].is_read_by_device = uses_[slot].is_read_by_device || on_device;
    return {slot};
  }

  void add_inputs(const Nodes& nodes) {
    std::vector<TensorInfo>& inputs = pipeline_.signature.inputs;
    std::map<size_t, std::string> images;
    for (const auto& node : nodes) {
      TensorInfo type = node->outputs[0].type;
      if (std::ranges::count(inputs, type.name, &TensorInfo::name) > 0)
        fail(ErrorKind::InvalidArgument, "the pipeline has two inputs named {}", quote(type.name));
      if (std::get<Input>(node->operation).is_image) {
        images[inputs.size()] = type.name;
        type.has_shape = false;
      }
      pipeline_.main.inputs.push_back(add_slot({node}));
      inputs.push_back(std::move(type));
    }
    pipeline_.prepare_inputs = [images](std::vector<Tensor>& given) {
      for (const auto& [position, name] : images) prepare_image(given[position], name);
    };
  }

  void add_output(const std::string& name, const Wire& wire) {
    const Slot slot = slots_.at(key_of(wire));
    Signature& signature = pipeline_.signature;
    if (std::ranges::count(signature.outputs, name, &TensorInfo::name) > 0)
      fail(ErrorKind::InvalidArgument, "the pipeline has two outputs named {}", quote(name));
    if (slot < signature.inputs.size() ||
        std::ranges::count(body_.outputs, std::optional(slot), &model::Operand::slot) > 0)
      fail(ErrorKind::InvalidArgument, "output {} is an input or another output of the pipeline", quote(name));
    body_.outputs.push_back({slot});
    signature.outputs.emplace_back(wire.port().type).name = name;
  }

  void add_call(const std::shared_ptr<const Node>& node) {
    Stage stage{node->name};
    const auto* function = std::get_if<Function>(&node->operation);
    if (function != nullptr) {
      stage.work = *function;
    } else {
      stage.work = std::get<Call>(node->operation);
    }
    for (const Wire& wire : node->inputs)
      stage.inputs.push_back(read_slot(wire, function == nullptr || function->on_device));
    for (size_t i = 0; i < node->outputs.size(); ++i) stage.outputs.push_back({add_slot({node, i})});
    stages_.push_back(std::move(stage));
  }

  bool is_needed(const Wire& wire) const {
    return std::ranges::count(outputs_, wire, &NamedWire::wire) > 0 ||
           std::ranges::any_of(pending_, [&](const auto& node) { return std::ranges::count(node->inputs, wire) > 0; });
  }

  void add_steps(const Nodes& nodes) {
    Stage stage{.name = join(nodes, " + ", [](const auto& node) { return node->name; })};
    ir::Builder b;
    Signature signature;
    std::map<uint64_t, ir::Expr> lists;
    std::map<std::pair<uint64_t, size_t>, ir::Value> values;
    Operands results;
    const auto give = [&](const Wire& wire) {
      results.push_back(values.at(key_of(wire)));
      signature.outputs.push_back(wire.port().type);
      return stage.outputs.emplace_back(Stage::Output{add_slot(wire)}).slot;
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
        uses_[count].is_count = true;
      }
      for (size_t i = 0; i < own.size(); ++i) {
        if (is_needed({node, i})) give({node, i});
      }
    }
    stage.work = load(stage.name, std::move(b).finish(results), signature);
    stages_.push_back(std::move(stage));
  }

  Call load(const std::string& name, ir::Graph graph, const Signature& signature) {
    engine_ = engine_.for_plans();
    // One image fills the device. A batch of them would add copies, and send a frame up again as padding.
    const bool reads_images = std::ranges::count(signature.inputs, DType::UInt8, &TensorInfo::dtype) > 0;
    const passes::RowIndependence rows = passes::prove_rows_independent(graph);
    plan::Plan plan = plan::make_plan(std::move(graph), signature, Precision::Default, !reads_images);
    if (reads_images) plan.batching.rows = rows;

    const auto steps = std::make_shared<CompiledModel>(engine_, name, signature);
    const model::LoadedStage::Traits traits{.is_planned = true, .may_overflow = plan.may_overflow};
    steps->set_only_stage(std::make_shared<const model::LoadedStage>(
        engine_, LoadedModel{name, signature, loader_.load(*engine_.device, std::move(plan), name)}, traits));
    return {.callee = {steps, {.priority = options_.priority, .deterministic = options_.deterministic}},
            .is_steps = true};
  }

  CompiledModel& pipeline_;
  model::Body& body_;
  const std::vector<NamedWire>& outputs_;
  Nodes pending_;
  const QueueOptions options_;
  model::Engine engine_;  // where steps run
  model::PlanLoader loader_{model::PlanLoader::Constants::Stay};

  std::vector<Stage> stages_;
  std::vector<Use> uses_;  // by slot
  std::set<uint64_t> done_;
  std::map<std::pair<uint64_t, size_t>, Slot> slots_;
  std::map<uint64_t, Slot> counts_;  // by list
};

}  // namespace

model::Instance from_wires(const model::Engine& engine, std::vector<NamedWire> outputs) {
  if (outputs.empty()) fail(ErrorKind::InvalidArgument, "a pipeline needs an output");
  const auto pipeline = std::make_shared<CompiledModel>(engine, "the pipeline", Signature());
  try {
    const QueueOptions options = Compiler(*pipeline, outputs).run();
    pipeline->source = std::move(outputs);
    return {pipeline, options};
  } catch (const Error& error) {
    throw Error(error.kind() == ErrorKind::InvalidModel ? ErrorKind::InvalidArgument : error.kind(), error.what());
  }
}

Wires connect_model(const model::Instance& callee, const Wires& inputs) {
  const std::string& name = callee.model->name;
  const auto* wires = std::any_cast<std::vector<NamedWire>>(&callee.model->source);
  return wires != nullptr ? reconnect(name, *wires, inputs) : connect(name, Call{callee}, inputs);
}

}  // namespace lw::pipeline
