#include "onnx/lower.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "onnx/operators/table.h"
#include "onnx/refusals.h"

namespace lw::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 28;
// Functions that call each other twice would otherwise unfold without bound.
constexpr int64_t kMaxInlinedNodes = 1'000'000;

// What a name stands for. With neither a value nor a refusal, it follows from a failure that is already recorded.
struct Binding {
  std::optional<ir::Value> value;
  std::string refusal;  // applies only if the name is read
  bool is_left_out = false;
};
using Bindings = std::vector<Binding>;

struct Scope {
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  const Attributes* arguments = nullptr;  // of the function that this is in
  int depth = 0;
  std::unordered_map<std::string_view, Binding> names;

  Binding find(std::string_view name) const {
    if (name.empty()) return {.is_left_out = true};
    if (const auto found = names.find(name); found != names.end()) return found->second;
    ensure(outer != nullptr, "every name is defined before it is read");
    return outer->find(name);
  }
};

// The nodes that an output depends on.
std::vector<const Node*> live_nodes(const Graph& graph) {
  std::unordered_set<std::string_view> needed(graph.outputs.begin(), graph.outputs.end());
  const auto is_needed = [&](std::string_view name) { return !name.empty() && needed.contains(name); };
  std::vector<const Node*> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    live.push_back(&*node);
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (const Attribute& attribute : node->attributes) {
      for (const Graph& inner : attribute.graphs) needed.insert(inner.captures.begin(), inner.captures.end());
    }
  }
  std::reverse(live.begin(), live.end());
  return live;
}

Attributes resolve_attributes(const Node& node, const Scope& scope) {
  Attributes attributes;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute;
    } else if (scope.arguments != nullptr && scope.arguments->contains(attribute.reference)) {
      const Attribute* argument = scope.arguments->at(attribute.reference);
      // Its names belong to the caller's scope.
      if (!argument->graphs.empty()) fail(ErrorKind::Unsupported, "passing a graph to a function is not supported");
      attributes[attribute.name] = argument;
    }
  }
  return attributes;
}

// Exporters write "?", "-1" or "None" for sizes that have nothing to do with each other.
bool names_one_size(const std::string& name, const TensorInfo& input) {
  const bool is_word = !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_');
  return is_word && name != "None" && std::count(input.dim_names.begin(), input.dim_names.end(), name) == 1;
}

// Goes on after a failure, so that one attempt finds all that is unsupported.
class Lowerer {
 public:
  explicit Lowerer(const Model& model) : model_(model) {
    Scope scope{.opsets = &model.document->opsets};
    for (const TensorInfo& input : model.signature.inputs) scope.names[input.name] = bind_input(input);
    const Bindings outputs = lower_graph(model.document->graph, scope);
    for (size_t i = 0; i < outputs.size(); ++i) add_output(model.signature.outputs[i], outputs[i]);
  }

  std::vector<std::string> unsupported() const { return refusals_.lines(); }

  ir::Graph finish() && {
    if (const std::vector<std::string> lines = unsupported(); !lines.empty()) {
      fail(ErrorKind::Unsupported, "the engine cannot run {}, though the cpu device may:\n  {}", model_.name,
           join(lines, "\n  "));
    }
    if (!first_fault_.empty()) fail(ErrorKind::InvalidModel, "{}: {}", model_.name, first_fault_);
    return std::move(builder_).finish(outputs_);
  }

 private:
  void add_fault(std::string fault) {
    if (first_fault_.empty()) first_fault_ = std::move(fault);
  }

  Binding bind_input(const TensorInfo& input) {
    if (!input.has_shape) {
      refusals_.add(text("input {} declares no rank; give it a shape, whose sizes may be free", quote(input.name)));
      return {};
    }
    ir::Dims shape = ir::to_dims(input.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (input.shape[axis] >= 0) continue;
      const std::string& name = input.dim_names[axis];
      if (!names_one_size(name, input)) {
        shape[axis] = builder_.add_size(text("{}.shape[{}]", printable(input.name), axis));
        continue;
      }
      if (!sizes_.contains(name)) sizes_[name] = builder_.add_size(printable(name));
      shape[axis] = sizes_[name];
    }
    builder_.set_origin(text("input {}", quote(input.name)));
    return {builder_.input(input.dtype, shape)};
  }

  void add_output(const TensorInfo& output, const Binding& binding) {
    if (!binding.refusal.empty()) refusals_.add(binding.refusal);
    if (binding.is_left_out) add_fault(text("output {} is left out by the function that gives it", quote(output.name)));
    if (!binding.value) return;
    if (const DType dtype = builder_.dtype(*binding.value); dtype != output.dtype) {
      add_fault(text("output {} is declared {}, but is {}", quote(output.name), name_of(output.dtype), name_of(dtype)));
    }
    outputs_.push_back(*binding.value);
  }

  Bindings lower_graph(const Graph& graph, Scope& scope) {
    if (scope.depth > kMaxNesting) fail(ErrorKind::InvalidModel, "calls are nested more than {} deep", kMaxNesting);
    if (scope.depth > 0) inlined_nodes_ += static_cast<int64_t>(graph.nodes.size());
    if (inlined_nodes_ > kMaxInlinedNodes) {
      fail(ErrorKind::InvalidModel, "functions unfold into more than {} nodes", kMaxInlinedNodes);
    }
    for (const StoredTensor& stored : graph.initializers) {
      builder_.set_origin(text("initializer {}", quote(stored.name)));
      scope.names[stored.name] = stored.tensor ? Binding{builder_.constant(*stored.tensor)}
                                               : Binding{{}, text("{} tensors are not supported", stored.kind)};
    }
    for (const Node* node : live_nodes(graph)) {
      Bindings results = try_node(*node, scope);
      results.resize(node->outputs.size());
      for (size_t i = 0; i < results.size(); ++i) scope.names[node->outputs[i]] = std::move(results[i]);
    }
    Bindings outputs;
    for (const std::string_view name : graph.outputs) outputs.push_back(scope.find(name));
    return outputs;
  }

  Bindings try_node(const Node& node, const Scope& scope) {
    try {
      return lower_node(node, scope);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Unsupported) {
        refusals_.add(node, error.what());
      } else if (error.kind() == ErrorKind::InvalidModel || error.kind() == ErrorKind::InvalidArgument) {
        add_fault(text("{}: {}", describe(node), error.what()));
      } else {
        fail(error.kind(), "{}: {}: {}", model_.name, describe(node), error.what());
      }
    }
    return {};
  }

  Bindings lower_node(const Node& node, const Scope& scope) {
    const Lowering lowering = find_lowering(node.domain, node.op_type);
    const bool is_if = node.domain.empty() && node.op_type == "If";
    if (lowering == nullptr && !is_if) return inline_function(node, scope);

    const int64_t opset = opset_of(node, scope);
    std::vector<std::optional<ir::Value>> inputs;
    for (const std::string_view name : node.inputs) {
      const Binding input = scope.find(name);
      if (!input.refusal.empty()) throw Error(ErrorKind::Unsupported, input.refusal);
      if (!input.value && !input.is_left_out) return {};
      inputs.push_back(input.value);
    }
    Call call(node, opset, std::move(inputs), resolve_attributes(node, scope), builder_);
    if (is_if) return inline_branch(call, scope);

    builder_.set_origin(describe(node));
    call.set_output(0, lowering(builder_, call));
    call.check_all_read();
    Bindings results;
    for (const std::optional<ir::Value>& value : call.outputs()) {
      if (value) check_rank(builder_.rank(*value));
      results.push_back({value, value ? "" : text("output {} of {} is not supported", results.size(), node.op_type)});
    }
    return results;
  }

  static int64_t opset_of(const Node& node, const Scope& scope) {
    const auto found = scope.opsets->find(node.domain);
    // ONNX Runtime's tools leave their own domain out.
    if (!node.domain.empty()) return found == scope.opsets->end() ? 1 : found->second;
    if (found == scope.opsets->end()) fail(ErrorKind::InvalidModel, "the model imports no standard opset");
    if (found->second < kOldestOpset || found->second > kNewestOpset) {
      fail(ErrorKind::Unsupported, "opset {} is not supported, only {} to {}; onnx.version_converter can change it",
           found->second, kOldestOpset, kNewestOpset);
    }
    return found->second;
  }

  Bindings inline_branch(Call& call, const Scope& scope) {
    const Graph& branch = call.graph(call.integer_input(0, "condition") != 0 ? "then_branch" : "else_branch");
    if (!branch.inputs.empty() || branch.outputs.size() != call.output_count()) {
      fail(ErrorKind::InvalidModel, "its branch must have no inputs and {} outputs", call.output_count());
    }
    Scope inner{&scope, scope.opsets, scope.arguments, scope.depth + 1};
    return lower_graph(branch, inner);
  }

  Bindings inline_function(const Node& node, const Scope& scope) {
    const auto found = model_.document->functions.find({node.domain, node.op_type, node.overload});
    if (found == model_.document->functions.end()) {
      fail(ErrorKind::Unsupported, "the operator {}{}{} is not supported", printable(node.domain),
           node.domain.empty() ? "" : ".", printable(node.op_type));
    }
    const Function& function = found->second;
    const Graph& body = function.body;
    if (node.inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size()) {
      fail(ErrorKind::InvalidModel, "it has more inputs or outputs than its function");
    }
    Attributes arguments = resolve_attributes(node, scope);
    for (const Attribute& fallback : function.defaults) arguments.emplace(fallback.name, &fallback);
    Scope inner{nullptr, &function.opsets, &arguments, scope.depth + 1};
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      inner.names[body.inputs[i]] = scope.find(i < node.inputs.size() ? node.inputs[i] : "");
    }
    return lower_graph(body, inner);
  }

  const Model& model_;
  ir::Builder builder_;
  std::unordered_map<std::string, ir::Expr> sizes_;
  std::vector<ir::Value> outputs_;
  Refusals refusals_;
  std::string first_fault_;
  int64_t inlined_nodes_ = 0;
};

}  // namespace

ir::Graph lower(const Model& model) { return Lowerer(model).finish(); }

std::vector<std::string> find_unsupported(const Model& model) { return Lowerer(model).unsupported(); }

}  // namespace lw::onnx
