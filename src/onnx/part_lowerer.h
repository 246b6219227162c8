#pragma once

#include "onnx/lowerer.h"
#include "onnx/part.h"
#include "onnx/specialiser.h"

namespace lw::onnx {

// Lowering starts again with it.
struct NewTie : std::exception {
  explicit NewTie(const Tie& found) : tie(found) {}

  Tie tie;
};

// A smaller graph gains little by ties and other guesses, and is soon compiled again.
constexpr size_t kLeastNodesOfALargeGraph = 64;

// Lowers a block's nodes on the values of a frontier. Where a lowering needs more than their types say, it gets that
// from the sample.
class PartLowerer : public Lowerer {
 public:
  struct Options {
    bool finds_ties = false;
    bool stops_after_fixed_sizes = false;  // so that what follows such a node is compiled once, for free sizes
  };

  // Only the values that `nodes` read become inputs, unless they are all of a model's nodes.
  PartLowerer(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
              const Sample* sample, const Options& options);

 protected:
  enum class Outcome : uint8_t {
    Lowered,
    Waits,    // for a value that has not been lowered
    Steered,  // by a value that is computed in this part
    WantsRequest,
    Refused,  // for the reasons in refusals()
  };

  Outcome lower(size_t node);
  Binding find(std::string_view name) const { return scope_.find(name); }

  // Why the first node that seems invalid is refused.
  const std::string& fault() const { return fault_; }

  // Nothing for a value that has not been lowered.
  std::optional<ValueType> type_of(std::string_view name);

  // With `is_rest`, the results are the block's outputs that the frontier lacks.
  Part finish(const Names& results, bool is_rest) &&;

  Specialiser& specialiser() { return specialiser_; }

 private:
  void bind_frontier(const NodeSet& nodes);
  ir::Expr to_expr(Dim dim, const std::string& name);
  void bring_in_sizes(size_t first, const ir::Dims& in_shapes);

  Bindings apply(const Node& node, const Inputs& inputs, const Attempt& attempt) override;
  Bindings apply_with_contents(const Node& node, Inputs& inputs, const Attempt& attempt);
  std::optional<ir::Value> reveal(const Node& node, ir::Value value);
  bool decide(const ir::Expr& condition) override { return specialiser_.decide(condition); }
  void look_for_tie(const ir::Dims& shape);

  bool is_whole();
  Part::Result add_result(std::string_view name);
  size_t add_output(std::string_view name, ir::Value value);
  std::vector<Dim> to_dims(const ir::Dims& exprs);

  const Block& block_;
  const Frontier& frontier_;
  const Sample* sample_;
  const Options options_;
  Scope scope_;
  Specialiser specialiser_;
  std::map<ir::Value, size_t> positions_;  // of the inputs, in the frontier
  Part part_;
  std::vector<ir::Value> outputs_;
  std::vector<std::pair<ir::Expr, int64_t>> symbols_;  // of the results
  int64_t next_symbol_ = 0;
  std::string fault_;
  bool wants_request_ = false;  // these three are about the current node
  bool is_steered_ = false;
  bool has_fixed_sizes_ = false;
};

}  // namespace lw::onnx
