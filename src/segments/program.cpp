#include "segments/program.h"

#include <algorithm>

#include "onnx/read/decode.h"

namespace lw::segments {
namespace {

constexpr size_t kMostVariants = 16;

Program::Declarations declared_types(const onnx::Graph& graph, const onnx::Names& names) {
  Program::Declarations types;
  for (const std::string_view name : names) types.push_back(onnx::declared_type(graph, name));
  return types;
}

std::shared_ptr<const Position::Stages> variants_of(Position& position) {
  const std::lock_guard lock(position.mutex);
  return position.variants;
}

// Requests that are under way keep the stage that goes.
void replace_variants(Position& position, size_t most_kept, std::shared_ptr<const Stage> added) {
  const std::shared_ptr<const Position::Stages> old = variants_of(position);
  Position::Stages stages = *old;
  while (stages.size() > most_kept)
    stages.erase(std::ranges::min_element(stages, {}, [](const auto& stage) { return stage->last_use.load(); }));
  if (added) stages.push_back(std::move(added));
  const std::lock_guard lock(position.mutex);
  position.variants = std::make_shared<const Position::Stages>(std::move(stages));
}

Program::Choice find(Position& position, const std::vector<onnx::ValueType>& types, const onnx::Sample* sample) {
  const std::shared_ptr<const Position::Stages> variants = variants_of(position);
  for (const std::shared_ptr<const Stage>& stage : *variants) {
    if (stage->types != types) continue;
    std::vector<int64_t> sizes;
    const auto hold = [&](const std::vector<size_t>& symbols, const onnx::Guards& guards) {
      if (sample == nullptr) return guards.pins.empty() && guards.equalities.empty();
      for (const size_t symbol : symbols) sizes.push_back(sample->sizes[symbol]);
      return guards.hold(sizes, sample->contents);
    };
    const auto* segment = std::get_if<Segment>(&stage->work);
    const auto* fallback = std::get_if<Fallback>(&stage->work);
    if (segment != nullptr && !hold(segment->part.symbols, segment->part.guards)) continue;
    if (fallback != nullptr && !hold(fallback->symbols, fallback->guards)) continue;
    stage->last_use = ++position.uses;
    return {stage, std::move(sizes)};
  }
  return {};
}

}  // namespace

Program::Program(Context& context, const onnx::Graph& graph, const Program* outer, bool is_branch)
    : context_(context),
      block_(*context.model.document, graph, outer == nullptr ? nullptr : &outer->block_),
      is_in_branch_(is_branch || (outer != nullptr && outer->is_in_branch_)),
      declared_inputs_(declared_types(graph, graph.inputs)),
      declared_outputs_(declared_types(graph, graph.outputs)),
      start_(&position_of(block_.after(block_.all_nodes(), {}))) {}

Position& Program::position_of(const onnx::NodeSet& pending) {
  const std::lock_guard lock(mutex_);
  if (const auto found = positions_.find(pending); found != positions_.end()) return found->second;
  return positions_.try_emplace(pending, pending, block_.free_names(pending, block_.outputs())).first->second;
}

size_t Program::position_count() {
  const std::lock_guard lock(mutex_);
  return positions_.size();
}

Program& Program::body(const onnx::Graph& graph, bool is_branch) {
  const std::lock_guard lock(mutex_);
  if (!bodies_.contains(&graph)) bodies_.emplace(&graph, std::make_unique<Program>(context_, graph, this, is_branch));
  return *bodies_.at(&graph);
}

Program::Choice Program::choose(Position& position, const std::vector<onnx::ValueType>& types,
                                const onnx::Sample* sample) {
  if (Choice choice = find(position, types, sample); choice.stage) return choice;
  const std::lock_guard lock(position.compiling);
  if (Choice choice = find(position, types, sample); choice.stage) return choice;
  std::shared_ptr<const Stage> stage;
  try {
    stage = compile_stage(*this, position, types, sample);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory || variants_of(position)->empty()) throw;
    // The other variants' weights may be what fills the budget.
    replace_variants(position, 0, nullptr);
    stage = compile_stage(*this, position, types, sample);
  }
  if (!stage) return {};
  replace_variants(position, kMostVariants - 1, std::move(stage));
  Choice choice = find(position, types, sample);
  ensure(choice.stage != nullptr, "a variant serves the request that it was made for");
  choice.is_new = true;
  return choice;
}

void Program::catch_up() {  // NOLINT(misc-no-recursion)
  Position::Stages stages;
  std::vector<Program*> bodies;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [pending, position] : positions_) std::ranges::copy(*variants_of(position), std::back_inserter(stages));
    for (const auto& [graph, body] : bodies_) bodies.push_back(body.get());
  }
  for (const std::shared_ptr<const Stage>& stage : stages) {
    const auto* segment = std::get_if<Segment>(&stage->work);
    if (segment != nullptr && segment->loaded) segment->loaded->executable().catch_up();
  }
  for (Program* body : bodies) body->catch_up();
}

std::shared_ptr<ModelQueue> LoadedSegment::queue(const Scheduler& scheduler, const QueueOptions& options) const {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<ModelQueue>& queue = queues_[options];
  if (!queue) queue = scheduler.open_queue(model_, options);
  return queue;
}

}  // namespace lw::segments
