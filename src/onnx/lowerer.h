// Lowers nodes one by one, with the functions and the branches that they inline.
#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "onnx/call.h"
#include "onnx/model.h"
#include "onnx/refusals.h"

namespace lw::onnx {

// What a name stands for. With neither a value nor a refusal, it follows from a failure that is already recorded.
struct Binding {
  std::optional<ir::Value> value;
  std::string refusal;  // applies only if the name is read
  bool is_left_out = false;
  std::optional<Count> count;         // then the value is a buffer that only the end of a stage can use
  bool has_fixed_sizes = false;       // they are one request's
  std::optional<NarrowValue> narrow;  // for the operators that its refusal does not apply to
};
using Bindings = std::vector<Binding>;

struct Scope {
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  const Attributes* arguments = nullptr;  // of the function that this is in
  std::unordered_map<std::string_view, Binding> names;

  Binding find(std::string_view name) const {
    if (name.empty()) return {.is_left_out = true};
    if (const auto found = names.find(name); found != names.end()) return found->second;
    ensure(outer != nullptr, "every name is defined before it is read");
    return outer->find(name);
  }
};

// Goes on after a failure, so that one attempt finds all that is unsupported.
class Lowerer {
 public:
  explicit Lowerer(const Model& model) : model_(model) {}
  Lowerer(const Lowerer&) = delete;
  Lowerer& operator=(const Lowerer&) = delete;
  virtual ~Lowerer() = default;

 protected:
  using Inputs = std::vector<std::optional<ir::Value>>;
  using Attempt = std::function<Bindings(const Inputs&)>;

  // It may try again with more knowledge of the inputs.
  virtual Bindings apply(const Node& node, const Inputs& inputs, const Attempt& attempt) = 0;
  virtual bool decide(const ir::Expr& condition) = 0;

  Bindings try_node(const Node& node, const Scope& scope);
  Binding bind_initializer(const StoredTensor& stored);
  void add_fault(std::string fault);

  const Model& model() const { return model_; }
  ir::Builder& builder() { return builder_; }
  Refusals& refusals() { return refusals_; }
  std::string take_first_fault() { return std::exchange(first_fault_, {}); }

 private:
  Bindings lower_graph(const Graph& graph, Scope& scope);
  Bindings lower_node(const Node& node, const Scope& scope);
  Bindings lower_call(const Node& node, const Inputs& inputs, const NarrowInputs& narrow, const Scope& scope);
  Bindings inline_branch(Call& call, const Scope& scope);
  Bindings inline_function(const Node& node, const Scope& scope);

  const Model& model_;
  ir::Builder builder_;
  Refusals refusals_;
  std::string first_fault_;
};

// The nodes that an output depends on.
std::vector<const Node*> live_nodes(const Graph& graph);

// Why the engine cannot hold a tensor of this rank; empty if it can.
std::string refuse_rank(std::string_view name, size_t rank);

// Why an operator with neither a lowering nor a function is refused.
std::string explain_missing_operator(const Node& node);

}  // namespace lw::onnx
