// A model's plans for sessions: they read the past from its pages, and give only the new tokens' entries.
#pragma once

#include "model/onnx_compiler.h"
#include "passes/paging.h"
#include "state/layout.h"

namespace lw::state {

// What decides the plan for one run of a session.
struct StepKind {
  std::vector<std::optional<onnx::ValueType>> inputs;  // nothing for a cache's, and for one that is supplied
  std::array<bool, kCaches> has_tokens{};
  bool gives_outputs = true;

  bool operator==(const StepKind&) const = default;
};

// The first symbols of those types count the tokens of the caches.
struct StepShape {
  StepKind kind;
  onnx::Sample sample;
};

// Safe from any thread.
class PagedPlan {
 public:
  PagedPlan(model::OnnxCompiler& compiler, const Layout& layout, const StepShape& shape);

  // The sizes of its graph, if it serves the run.
  std::optional<std::vector<int64_t>> sizes_for(const StepShape& shape) const;

  // The most tokens that the model takes, if those of this run are more.
  std::optional<int64_t> exceeded_limit(std::vector<int64_t> sizes) const;

  // False where the model's own plans must serve. The rest is for those that are.
  bool is_paged() const { return paged_.has_value(); }

  // Throws InvalidInput.
  void check(std::span<const int64_t> sizes) const { ir::check_requirements(requirements_, size_names_, sizes); }

  // It is compiled by the first call. Its inputs and outputs are as in passes::PagedGraph.
  const model::LoadedStage& stage() const;

  std::vector<size_t> inputs;   // of the model
  std::vector<size_t> outputs;  // of the model
  std::vector<ir::Dims> output_shapes;
  std::array<std::optional<ir::Expr>, kCaches> growth;

  // The size that counts the new tokens, if they can be taken in several runs, and its symbol.
  std::optional<int> causal_size;
  int64_t causal_symbol = 0;

 private:
  void page(onnx::Part part, const Layout& layout, const std::vector<size_t>& results);
  void note_limits(const ir::Graph& graph);
  std::optional<size_t> size_of_symbol(int64_t symbol) const;

  model::OnnxCompiler& compiler_;
  const StepKind kind_;
  onnx::Guards guards_;
  std::vector<ir::Requirement> requirements_;
  std::vector<std::string> size_names_;
  ir::Dims limits_;                       // conditions on the sizes, without which a run fails
  std::optional<int64_t> tokens_symbol_;  // of the new ones
  Signature signature_;

  mutable std::mutex compiling_;
  mutable std::optional<ir::Graph> paged_;  // it has no nodes once it is compiled
  mutable std::shared_ptr<const model::LoadedStage> stage_;
};

// Safe from any thread.
class PagedPlans {
 public:
  // Both must outlive it.
  PagedPlans(const model::CompiledModel& compiled, const Layout& layout);

  // `inputs` are absent where a session has or supplies them. With `keeps_tokens_free`, one new token is a size like
  // any other. Nothing where no paged plan could take them.
  std::optional<StepShape> shape_of(std::span<const Tensor> inputs, const std::array<int64_t, kCaches>& cached,
                                    bool gives_outputs, bool keeps_tokens_free) const;

  // Null if there are too many.
  std::shared_ptr<const PagedPlan> plan_for(const StepShape& shape);

 private:
  std::shared_ptr<const PagedPlan> find(const StepShape& shape) const;

  const Signature& signature_;
  const Layout& layout_;
  model::OnnxCompiler* compiler_ = nullptr;  // null where the model can have no paged plans
  std::mutex lowering_;                      // makes a second request for a new plan wait for the first
  mutable std::mutex mutex_;                 // guards what follows
  std::vector<std::shared_ptr<const PagedPlan>> plans_;
};

}  // namespace lw::state
