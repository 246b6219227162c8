// Compiles the stages of an ONNX model, while it loads and when a request needs a variant.
#pragma once

#include <set>

#include "model/compiled_model.h"
#include "model/from_onnx.h"
#include "model/plan_loader.h"

namespace lw::model {

class BlockCompiler;

// What the bodies of one model share. Safe from any thread.
class OnnxCompiler {
 public:
  OnnxCompiler(const CompiledModel& compiled, onnx::Model file, const CompileOptions& options);
  OnnxCompiler(const OnnxCompiler&) = delete;
  OnnxCompiler& operator=(const OnnxCompiler&) = delete;
  ~OnnxCompiler();

  // Gives the entry, which has its inputs, its hints and its body.
  void compile(CompiledModel::Entry& entry, bool follows_names);

  // Throws Unsupported, with all the refusals, unless there are none or ONNX Runtime may take them.
  void accept(const onnx::Refusals& refusals);

  // From now on. Before any request.
  void allow_fallback() { falls_back_ = true; }

  // Logs the operators that have been accepted since the last call.
  void announce();
  std::vector<std::string> operators() const;

  // `is_last` says that the model will need no other plan.
  std::shared_ptr<const LoadedStage> load(plan::Plan&& plan, Signature signature, bool is_last);

  const CompiledModel& compiled;
  const onnx::Model file;
  const CompileOptions options;

 private:
  bool falls_back_;
  PlanLoader loader_;

  mutable std::mutex mutex_;  // guards what follows
  std::list<BlockCompiler> entries_;
  std::set<std::string> operators_;
  std::vector<std::string> unannounced_;
};

// Whether a request could need another plan than a whole one with these guards.
inline bool may_need_variants(const onnx::Model& file, const onnx::Hints& hints, const onnx::Guards& guards) {
  return hints.has_equal_sizes() || !guards.is_empty() || !file.signature.initializers.empty();
}

// The model cannot take the sizes that share a name to be equal.
struct WrongHints : std::exception {};

// Fills in one body, from the model's own graph or a subgraph. Safe from any thread.
class BlockCompiler {
 public:
  // For the model's own graph, whose inputs have these hints.
  BlockCompiler(OnnxCompiler& model, Body& body, const onnx::Hints& hints, const onnx::Names& fed);
  BlockCompiler(const BlockCompiler& outer, const onnx::Graph& graph, bool is_branch);

  const Body& body() const { return body_; }
  Slot slot_of(std::string_view name);
  Operand operand_of(std::string_view name);

  // Null where no node is pending.
  Position* position_of(const onnx::NodeSet& pending);
  size_t position_count();

  BlockCompiler& subgraph(const onnx::Graph& graph, bool is_branch);

  OnnxCompiler& model;
  const onnx::Block block;
  const onnx::Hints* const hints = nullptr;  // null for a subgraph
  const bool is_in_branch = false;           // of an If, at any depth

 private:
  void fill_in_body();

  Body own_;
  Body& body_;

  std::recursive_mutex mutex_;  // guards what follows, and the body's list of positions
  std::unordered_map<std::string_view, Slot> slots_;
  std::map<onnx::NodeSet, Position*> positions_;
  std::map<const onnx::Graph*, std::unique_ptr<BlockCompiler>> subgraphs_;
};

// Null if it takes more of a request than the sample has.
std::shared_ptr<const Stage> compile_stage(BlockCompiler& compiler, const onnx::NodeSet& pending,
                                           onnx::Frontier frontier, const onnx::Sample* sample);

// If, Loop or Scan: the stage's work and its inputs.
void compile_control(BlockCompiler& compiler, const onnx::Node& node, Stage& stage);

}  // namespace lw::model
