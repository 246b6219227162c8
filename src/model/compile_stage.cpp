// Chooses what runs next. The engine takes all that it can, and a region only what is then left and ready, so the two
// take turns as seldom as the graph allows.
#include <algorithm>

#include "model/onnx_compiler.h"
#include "ort/region.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace lw::model {
namespace {

using onnx::Names;
using onnx::NodeSet;

// What comes before a node that needs a request is a stage of its own if it reads this many weights. Loading can then
// compile it, and no variant compiles it again.
constexpr size_t kWeightsWorthAStage = size_t{1} << 20U;

// Choosing a stage takes a look at all the nodes that are left.
constexpr size_t kMostPositions = 1000;

// So that a request which the plan would refuse does not wait for its kernels first.
void check_requirements(const onnx::Part& part, const onnx::Sample& sample) {
  if (const std::optional<std::vector<int64_t>> sizes = part.guards.check(&sample))
    ir::check_requirements(part.graph.requirements, part.graph.size_names, *sizes);
}

class StageCompiler {
 public:
  StageCompiler(BlockCompiler& compiler, const NodeSet& pending, onnx::Frontier frontier, const onnx::Sample* sample)
      : compiler_(compiler),
        model_(compiler.model),
        block_(compiler.block),
        pending_(pending),
        frontier_(std::move(frontier)),
        sample_(sample) {}

  std::shared_ptr<const Stage> run() && {
    if (compiler_.position_count() >= kMostPositions) {
      give_up(pending_, text("the model would run in more than {} stages", kMostPositions));
    } else if (!make_stage()) {
      return nullptr;
    }
    stage_->types = frontier_.types;
    stage_->next = compiler_.position_of(rest_);
    const Names read_later = block_.free_names(rest_);
    for (const std::string_view name : results_) {
      stage_->outputs.push_back({compiler_.slot_of(name), std::ranges::count(read_by_regions_, name) > 0,
                                 std::ranges::count(read_later, name) > 0});
    }
    for (const std::string_view name : frontier_.names) {
      if (std::ranges::count(read_later, name) + std::ranges::count(block_.outputs(), name) == 0)
        stage_->dead.push_back(compiler_.slot_of(name));
    }
    return stage_;
  }

 private:
  bool make_stage() {
    onnx::Survey survey = onnx::survey(model_.file, block_, pending_, frontier_, nullptr);
    if (sample_ == nullptr && !survey.fault.empty()) {
      // It may be only the guesses that are wrong.
      if (frontier_.is_start && compiler_.hints->has_equal_sizes() && is_valid_without_names()) throw WrongHints();
      if (!survey.guards.equalities.empty()) return false;
    }
    const bool guesses_wrongly = sample_ != nullptr && !survey.guards.check(sample_);
    const bool uses_sample = guesses_wrongly || (survey.wants_request && survey.weight_bytes < kWeightsWorthAStage);
    if (uses_sample && sample_ != nullptr) survey = onnx::survey(model_.file, block_, pending_, frontier_, sample_);
    judge(survey);
    if (uses_sample && survey.wants_request && (sample_ == nullptr || survey.lowered.empty() || !guesses_wrongly))
      return false;
    if (!survey.lowered.empty()) {
      try {
        make_kernels(survey, uses_sample ? sample_ : nullptr);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::Unsupported) throw;
        give_up(survey.lowered, error.what());
      }
    } else if (!survey.control_at_hand.empty()) {
      const size_t node = survey.control_at_hand.front();
      rest_ = block_.after(pending_, {node});
      results_ = block_[node].outputs;
      compile_control(compiler_, block_[node], *stage_);
    } else {
      make_region(std::move(survey.refused_at_hand), survey.refusals, survey.fault);
      // A request that seems invalid must not send all later ones this way.
      if (!survey.fault.empty()) stage_->guards = std::move(survey.guards);
    }
    return true;
  }

  bool is_valid_without_names() const {
    const onnx::Frontier apart{frontier_.names, onnx::Hints(compiler_.hints->inputs(), false).likely_types()};
    return onnx::survey(model_.file, block_, pending_, apart, nullptr, false).fault.empty();
  }

  void judge(const onnx::Survey& survey) {
    if (!survey.fault.empty() && !may_appeal(survey.fault)) throw Error(ErrorKind::InvalidModel, survey.fault);
    model_.accept(survey.refusals);
  }

  // Whether ONNX Runtime is to judge a node that seems invalid. A branch is judged only once a request takes it.
  bool may_appeal(const std::string& fault) {
    if (compiler_.is_in_branch && sample_ == nullptr) return false;
    onnx::Refusals refusals;
    refusals.add(fault);
    try {
      model_.accept(refusals);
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
    model_.accept(refusals);
    make_region(nodes, refusals, "");
  }

  // The results are the new values that are live afterwards.
  void finish(const NodeSet& done) {
    rest_ = block_.after(pending_, done);
    results_ = block_.free_names(rest_, block_.outputs());
    std::erase_if(results_, [&](std::string_view name) { return std::ranges::count(frontier_.names, name) > 0; });
  }

  void make_kernels(onnx::Survey& survey, const onnx::Sample* sample) {
    finish(survey.lowered);
    onnx::Frontier tied = frontier_;
    tied.ties = survey.guards.ties;
    tied.is_start = false;
    onnx::Part part = survey.rest ? *std::move(survey.rest)
                                  : lower_part(model_.file, block_, block_.with_constants(survey.lowered, pending_),
                                               tied, sample, results_);
    if (sample_ != nullptr) check_requirements(part, *sample_);
    Kernels kernels{part.sources, std::move(part.results), {}, {}, part.is_whole};
    if (!part.graph.outputs.empty()) {
      plan::Plan plan = plan::make_plan(passes::unorder_scatters(std::move(part.graph), model_.options.deterministic),
                                        part.signature, model_.options.precision);
      if (!model_.compiled.engine.device) kernels.plan = std::make_shared<const plan::Plan>(plan);
      const bool is_last =
          part.is_whole && sample_ == nullptr && !may_need_variants(model_.file, *compiler_.hints, part.guards);
      kernels.loaded = model_.load(std::move(plan), std::move(part.signature), is_last);
    }
    for (onnx::Part::Source& source : kernels.sources) {
      if (source.is_size) continue;
      stage_->inputs.push_back({compiler_.slot_of(frontier_.names[source.index])});
      source.index = stage_->inputs.size() - 1;
    }
    stage_->work = std::move(kernels);
    stage_->guards = std::move(part.guards);
    results_ = std::move(part.result_names);
    read_by_regions_ = block_.free_names(survey.refused);
  }

  // Whether the engine can run a node that reads a region's results depends on their types, which only the region's
  // session knows. So the region grows until the engine takes all that is ready.
  void make_region(NodeSet nodes, onnx::Refusals refusals, std::string fault) {
    ensure(!nodes.empty(), "some pending node is ready");
    OrtRegion& fallback = stage_->work.emplace<OrtRegion>();
    while (true) {
      add_missing_operators(nodes);
      finish(nodes);
      const onnx::RegionModel model =
          encode_region(model_.file, block_, block_.with_constants(nodes, pending_), frontier_, results_);
      fallback.region = std::make_shared<const ort::Region>(model_.compiled.library(), model_.file, model, fault);
      stage_->inputs.clear();
      for (const size_t source : model.sources) stage_->inputs.push_back({compiler_.slot_of(frontier_.names[source])});
      const onnx::Survey next =
          onnx::survey(model_.file, block_, rest_, frontier_after(*fallback.region), nullptr, false);
      judge(next);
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
    onnx::Frontier frontier{frontier_.names, frontier_.types};
    int64_t symbol = int64_t{1} << 32U;  // beyond the frontier's own
    for (size_t i = 0; i < results_.size(); ++i) {
      frontier.names.push_back(results_[i]);
      std::optional<std::vector<onnx::Dim>>& shape = frontier.types.emplace_back(region.output_types()[i]).shape;
      if (shape && shape->empty()) shape.reset();
      for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
        if ((*shape)[axis].is_symbol) (*shape)[axis].number = symbol++;
      }
    }
    return frontier;
  }

  BlockCompiler& compiler_;
  OnnxCompiler& model_;
  const onnx::Block& block_;
  const NodeSet& pending_;
  const onnx::Frontier frontier_;
  const onnx::Sample* const sample_;
  const std::shared_ptr<Stage> stage_ = std::make_shared<Stage>();
  NodeSet rest_;
  Names results_;
  Names read_by_regions_;
};

}  // namespace

std::shared_ptr<const Stage> compile_stage(BlockCompiler& compiler, const NodeSet& pending, onnx::Frontier frontier,
                                           const onnx::Sample* sample) {
  return StageCompiler(compiler, pending, std::move(frontier), sample).run();
}

}  // namespace lw::model
