#pragma once

#include "onnx/lowerer.h"
#include "onnx/part.h"

namespace lw::onnx {

// Lowers a block's nodes on the values of a frontier. Where a lowering needs more than their types say, it gets that
// from the sample.
class PartLowerer : public Lowerer {
 public:
  // Only the values that `nodes` read become inputs.
  PartLowerer(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
              const Sample* sample);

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

  // All but its graph's outputs.
  Part& part() { return part_; }
  Specialiser& specialiser() { return specialiser_; }

 private:
  void bind_frontier(const NodeSet& nodes, const Frontier& frontier);
  void bring_in_sizes(size_t first, const ir::Dims& in_shapes);

  Bindings apply(const Node& node, const Inputs& inputs, const Attempt& attempt) override;
  Bindings apply_with_contents(const Node& node, Inputs& inputs, const Attempt& attempt);
  std::optional<ir::Value> reveal(const Node& node, ir::Value value);

  const Block& block_;
  const Sample* sample_;
  Scope scope_;
  Specialiser specialiser_;
  std::map<ir::Value, size_t> positions_;  // of the inputs, in the frontier
  Part part_;
  std::string fault_;
  bool wants_request_ = false;  // these two are about the current node
  bool is_steered_ = false;
};

}  // namespace lw::onnx
