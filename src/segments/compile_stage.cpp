// Chooses what runs next. The engine takes all that it can, and a region only what is then left and ready, so the two
// take turns as seldom as the graph allows.
#include <algorithm>

#include "ort/region.h"
#include "plan/plan.h"
#include "segments/program.h"

namespace lw::segments {
namespace {

using onnx::Names;
using onnx::NodeSet;

// What comes before a steered node is a segment of its own if that spares each variant a copy of this many weights.
constexpr size_t kWeightsWorthASegment = size_t{1} << 20U;

// Choosing a part takes a look at all the nodes that are left.
constexpr size_t kMostPositions = 1000;

size_t index_of(const Names& names, std::string_view name) { return std::ranges::find(names, name) - names.begin(); }

const onnx::Graph& subgraph(const onnx::Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &onnx::Attribute::name);
  if (found == node.attributes.end() || found->graphs.empty())
    fail(ErrorKind::InvalidModel, "{}: the attribute {} is missing", describe(node), quote(name));
  return found->graphs.front();
}

class StageCompiler {
 public:
  StageCompiler(Program& program, const Position& position, const std::vector<onnx::ValueType>& types)
      : program_(program),
        context_(program.context()),
        block_(program.block()),
        pending_(position.pending),
        frontier_{position.live, types} {}

  std::shared_ptr<Stage> run(const onnx::Sample* sample) {
    has_request_ = sample != nullptr;
    if (program_.position_count() >= kMostPositions) {
      give_up(pending_, text("the model would run in more than {} parts", kMostPositions));
    } else if (!make_stage(sample)) {
      return nullptr;
    }
    stage_->types = frontier_.types;
    stage_->next = &program_.position_of(rest_);
    for (const std::string_view name : stage_->next->live) {
      const size_t index = index_of(frontier_.names, name);
      stage_->kept.push_back(index < frontier_.names.size() ? index : index + index_of(stage_->results, name));
    }
    return stage_;
  }

 private:
  bool make_stage(const onnx::Sample* sample) {
    onnx::Survey survey = take_survey(pending_, frontier_, nullptr);
    const bool uses_sample = survey.wants_request && survey.weight_bytes < kWeightsWorthASegment;
    if (uses_sample && sample != nullptr) survey = take_survey(pending_, frontier_, sample);
    if (uses_sample && survey.wants_request) return false;

    if (!survey.lowered.empty()) {
      try {
        make_segment(survey, uses_sample ? sample : nullptr);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::Unsupported) throw;
        give_up(survey.lowered, error.what());
      }
    } else if (!survey.control_at_hand.empty()) {
      make_control(survey.control_at_hand.front());
    } else {
      Fallback& fallback = make_region(std::move(survey.refused_at_hand), survey.refusals, survey.fault);
      if (survey.fault.empty()) return true;
      fallback.symbols = std::move(survey.symbols);
      fallback.guards = std::move(survey.guards);
    }
    return true;
  }

  onnx::Survey take_survey(const NodeSet& pending, const onnx::Frontier& frontier, const onnx::Sample* sample) {
    onnx::Survey survey = onnx::survey(context_.model, block_, pending, frontier, sample);
    if (!survey.fault.empty() && !may_appeal(survey.fault)) throw Error(ErrorKind::InvalidModel, survey.fault);
    context_.accept(survey.refusals);
    return survey;
  }

  // Whether ONNX Runtime is to judge a node that seems invalid. A branch is judged only once a request takes it.
  bool may_appeal(const std::string& fault) {
    if (program_.is_in_branch() && !has_request_) return false;
    onnx::Refusals refusals;
    refusals.add(fault);
    try {
      context_.accept(refusals);
      return true;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Unsupported) throw;
      return false;
    }
  }

  // Makes a region of nodes that pass a limit of the engine together.
  void give_up(const NodeSet& nodes, const std::string& reason) {
    onnx::Refusals refusals;
    for (const size_t node : nodes) refusals.add(block_[node], reason);
    context_.accept(refusals);
    make_region(nodes, refusals, "");
  }

  // The results are the new values that are live afterwards.
  void finish(const NodeSet& done) {
    rest_ = block_.after(pending_, done);
    stage_->results = block_.free_names(rest_, block_.outputs());
    std::erase_if(stage_->results,
                  [&](std::string_view name) { return std::ranges::count(frontier_.names, name) > 0; });
  }

  void make_segment(const onnx::Survey& survey, const onnx::Sample* sample) {
    finish(survey.lowered);
    Segment& segment = stage_->work.emplace<Segment>();
    onnx::Part& part = segment.part;
    part = lower_part(context_.model, block_, block_.with_constants(survey.lowered, pending_), frontier_, sample,
                      stage_->results);
    const Names read = block_.free_names(survey.refused);
    for (const std::string_view name : stage_->results)
      segment.is_read_by_region.push_back(std::ranges::count(read, name) > 0);

    ir::Graph graph = std::exchange(part.graph, {});
    if (graph.outputs.empty()) return;
    plan::Plan plan = plan::make_plan(std::move(graph), part.signature, context_.precision);
    if (const std::shared_ptr<Device>& device = context_.engine.device) {
      const std::string& name = context_.model.name;
      segment.loaded = std::make_unique<LoadedSegment>(
          LoadedModel{name, part.signature, context_.loader.load(*device, std::move(plan), name)});
    } else {
      segment.plan = std::make_shared<const plan::Plan>(std::move(plan));
    }
  }

  void make_control(size_t index) {
    const onnx::Node& node = block_[index];
    rest_ = block_.after(pending_, {index});
    stage_->results = node.outputs;
    Control& control = stage_->work.emplace<Control>(Control{&node});
    const bool is_if = is_standard(node, "If");
    for (const std::string_view name : is_if ? Names{"then_branch", "else_branch"} : Names{"body"})
      control.bodies.push_back(&program_.body(subgraph(node, name), is_if));
  }

  // Whether the engine can run a node that reads a region's results depends on their types, which only the region's
  // session knows. So the region grows until the engine takes all that is ready.
  Fallback& make_region(NodeSet nodes, onnx::Refusals refusals, std::string fault) {
    ensure(!nodes.empty(), "some pending node is ready");
    Fallback& fallback = stage_->work.emplace<Fallback>();
    while (true) {
      add_missing_operators(nodes);
      finish(nodes);
      const onnx::RegionModel model =
          encode_region(context_.model, block_, block_.with_constants(nodes, pending_), frontier_, stage_->results);
      fallback.region = std::make_shared<const ort::Region>(context_.library(), context_.model, model, fault);
      fallback.sources = model.sources;

      const onnx::Survey next = take_survey(rest_, frontier_after(*fallback.region), nullptr);
      if (next.refused_at_hand.empty()) break;
      nodes.insert(nodes.end(), next.refused_at_hand.begin(), next.refused_at_hand.end());
      std::ranges::sort(nodes);
      refusals.add(next.refusals);
      if (fault.empty()) fault = next.fault;
    }
    std::vector<const onnx::Node*> members;
    members.reserve(nodes.size());
    for (const size_t node : nodes) members.push_back(&block_[node]);
    fallback.reasons = refusals.lines_about(members);
    return fallback;
  }

  // These need no types to be refused, which spares a session for each link of a chain.
  void add_missing_operators(NodeSet& nodes) const {
    onnx::NameSet ready(frontier_.names.begin(), frontier_.names.end());
    const auto is_ready = [&](std::string_view name) {
      return ready.contains(name) || block_.initializer(name) != nullptr;
    };
    NodeSet grown;
    for (const size_t node : pending_) {
      if (!std::ranges::binary_search(nodes, node) &&
          !(block_.lacks(block_[node]) && std::ranges::all_of(block_.reads(node), is_ready)))
        continue;
      grown.push_back(node);
      ready.insert(block_[node].outputs.begin(), block_[node].outputs.end());
    }
    nodes = std::move(grown);
  }

  onnx::Frontier frontier_after(const ort::Region& region) const {
    onnx::Frontier frontier = frontier_;
    int64_t symbol = int64_t{1} << 32U;  // beyond the frontier's own
    for (size_t i = 0; i < stage_->results.size(); ++i) {
      frontier.names.push_back(stage_->results[i]);
      std::optional<std::vector<onnx::Dim>>& shape = frontier.types.emplace_back(region.output_types()[i]).shape;
      if (shape && shape->empty()) shape.reset();
      for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
        if ((*shape)[axis].is_symbol) (*shape)[axis].number = symbol++;
      }
    }
    return frontier;
  }

  Program& program_;
  Context& context_;
  const onnx::Block& block_;
  const NodeSet& pending_;
  const onnx::Frontier frontier_;
  const std::shared_ptr<Stage> stage_ = std::make_shared<Stage>();
  NodeSet rest_;
  bool has_request_ = false;
};

}  // namespace

std::shared_ptr<Stage> compile_stage(Program& program, const Position& position,
                                     const std::vector<onnx::ValueType>& types, const onnx::Sample* sample) {
  return StageCompiler(program, position, types).run(sample);
}

}  // namespace lw::segments
