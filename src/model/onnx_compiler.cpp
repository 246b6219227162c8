#include "model/onnx_compiler.h"

#include <algorithm>

#include "base/evictable.h"
#include "base/log.h"
#include "plan/binding.h"

namespace lw::model {
namespace {

// Stands for a plan where there is no device.
class UnloadedPlan final : public Executable {
 public:
  explicit UnloadedPlan(plan::Plan plan) : plan_(std::move(plan)) {}

  Demand admit(Request& /*request*/) const override { return {}; }
  void run(Lane& /*lane*/, const Batch& /*batch*/) const override { fail(ErrorKind::Internal, "there is no device"); }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return plan::bind(plan_, plan::sizes_of(plan_, inputs)).output_shapes;
  }

 private:
  plan::Plan plan_;
};

}  // namespace

OnnxCompiler::OnnxCompiler(const CompiledModel& compiled, onnx::Model file, const CompileOptions& options)
    : compiled(compiled),
      file(std::move(file)),
      options(options),
      falls_back_(options.fallback == FallbackMode::On),
      loader_(PlanLoader::Constants::Evict, options.on_demand) {}

OnnxCompiler::~OnnxCompiler() = default;

void OnnxCompiler::compile(CompiledModel::Entry& entry, bool follows_names) {
  std::vector<TensorInfo> inputs = file.signature.inputs;
  onnx::Names fed;
  for (const size_t input : std::span(entry.inputs).subspan(inputs.size())) {
    const TensorInfo& initializer = file.signature.initializers[input - file.signature.inputs.size()];
    inputs.push_back(initializer);
    fed.emplace_back(initializer.name);
  }
  const onnx::Hints& hints = entry.hints.emplace(std::move(inputs), follows_names);
  const std::lock_guard lock(mutex_);
  entries_.emplace_back(*this, entry.body, hints, fed);
}

void OnnxCompiler::accept(const onnx::Refusals& refusals) {
  if (refusals.is_empty()) return;
  const std::string lines = join(refusals.lines(), "\n  ");
  if (!falls_back_)
    fail(ErrorKind::Unsupported, "the engine cannot run {}, and fallback to ONNX Runtime is off:\n  {}", file.name,
         lines);
  try {
    compiled.library();
  } catch (const Error& error) {
    fail(ErrorKind::Unsupported, "{} needs ONNX Runtime for what the engine cannot run:\n  {}\n{}", file.name, lines,
         error.what());
  }
  const std::lock_guard lock(mutex_);
  for (const std::string& name : refusals.operators()) {
    if (operators_.insert(name).second) unannounced_.push_back(name);
  }
}

std::vector<std::string> OnnxCompiler::operators() const {
  const std::lock_guard lock(mutex_);
  return {operators_.begin(), operators_.end()};
}

void OnnxCompiler::announce() {
  const std::lock_guard lock(mutex_);
  if (unannounced_.empty() || !compiled.engine.device) return;
  log(LogLevel::Notice, text("{}: these operators fall back to ONNX Runtime on the CPU: {}; `laneway inspect` says why",
                             file.name, join(unannounced_)));
  unannounced_.clear();
}

std::shared_ptr<const LoadedStage> OnnxCompiler::load(plan::Plan&& plan, Signature signature, bool is_last) {
  const Engine& engine = compiled.engine;
  const LoadedStage::Traits traits{.is_planned = true, .may_overflow = plan.may_overflow};
  LoadedModel loaded{file.name, std::move(signature)};
  if (!engine.device) {
    loaded.executable = std::make_shared<const UnloadedPlan>(std::move(plan));
  } else if (is_last) {
    loaded.executable =
        PlanLoader(PlanLoader::Constants::Stay, options.on_demand).load(*engine.device, std::move(plan), file.name);
  } else {
    loaded.executable = loader_.load(*engine.device, std::move(plan), file.name);
  }
  return std::make_shared<const LoadedStage>(engine, std::move(loaded), traits);
}

BlockCompiler::BlockCompiler(OnnxCompiler& model, Body& body, const onnx::Hints& hints, const onnx::Names& fed)
    : model(model), block(*model.file.document, model.file.document->graph, nullptr, fed), hints(&hints), body_(body) {
  fill_in_body();
}

BlockCompiler::BlockCompiler(const BlockCompiler& outer, const onnx::Graph& graph, bool is_branch)
    : model(outer.model),
      block(*model.file.document, graph, &outer.block),
      is_in_branch(is_branch || outer.is_in_branch),
      body_(own_) {
  fill_in_body();
}

void BlockCompiler::fill_in_body() {
  for (const std::string_view name : block.inputs()) slot_of(name);
  body_.outputs.clear();
  for (const std::string_view name : block.outputs()) body_.outputs.push_back(operand_of(name));
  body_.start = position_of(block.after(block.all_nodes(), {}));
}

Slot BlockCompiler::slot_of(std::string_view name) {
  const std::lock_guard lock(mutex_);
  return slots_.try_emplace(name, slots_.size()).first->second;
}

Operand BlockCompiler::operand_of(std::string_view name) {
  if (name.empty()) return {};
  const onnx::StoredTensor* stored = block.initializer(name);
  if (stored == nullptr) return {slot_of(name)};
  if (!stored->tensor)
    fail(ErrorKind::Unsupported, "{}: {} tensors are not supported as outputs", quote(name), stored->kind);
  return {.constant = onnx::aligned(resident(*stored->tensor))};
}

Position* BlockCompiler::position_of(const onnx::NodeSet& pending) {
  if (pending.empty()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (const auto found = positions_.find(pending); found != positions_.end()) return found->second;
  const bool is_start = hints != nullptr && positions_.empty();
  const onnx::Names names = is_start ? block.inputs() : block.free_names(pending, block.outputs());
  std::vector<Slot> live;
  for (const std::string_view name : names) live.push_back(slot_of(name));
  const auto compile = [this, pending, names, is_start](const Position::Types& types, const onnx::Sample* sample) {
    const onnx::Frontier frontier{names, types, is_start ? hints->names_of(types, true) : std::vector<std::string>(),
                                  is_start};
    std::shared_ptr<const Stage> stage = compile_stage(*this, pending, frontier, sample);
    if (sample != nullptr) model.announce();
    return stage;
  };
  Position* const position = &body_.positions.emplace_back(std::move(live), compile);
  return positions_[pending] = position;
}

size_t BlockCompiler::position_count() {
  const std::lock_guard lock(mutex_);
  return positions_.size();
}

BlockCompiler& BlockCompiler::subgraph(const onnx::Graph& graph, bool is_branch) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<BlockCompiler>& known = subgraphs_[&graph];
  if (!known) known = std::make_unique<BlockCompiler>(*this, graph, is_branch);
  return *known;
}

}  // namespace lw::model
