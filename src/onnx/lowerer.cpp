#include "onnx/lowerer.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/bag_loop.h"
#include "onnx/operators/table.h"
#include "onnx/read/extent.h"

namespace lw::onnx {
namespace {

constexpr int64_t kNewestOpset = 28;
// In older opsets, these meant something else with the same attributes. The other changes show as attributes that no
// lowering reads.
constexpr std::array<std::pair<std::string_view, int64_t>, 9> kFirstOpsets{{{"BatchNormalization", 7},
                                                                            {"Cast", 6},
                                                                            {"Concat", 4},
                                                                            {"Dropout", 7},
                                                                            {"PRelu", 7},
                                                                            {"Reshape", 5},
                                                                            {"Selu", 6},
                                                                            {"Tile", 6},
                                                                            {"Upsample", 7}}};

// One node may unroll into thousands.
constexpr int kMostPrimitives = 500'000;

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

int64_t opset_of(const Node& node, const Scope& scope) {
  const auto found = scope.opsets->find(node.domain);
  // ONNX Runtime's tools leave their own domain out.
  if (!node.domain.empty()) return found == scope.opsets->end() ? 1 : found->second;
  if (found == scope.opsets->end()) fail(ErrorKind::Unsupported, "the model imports no standard opset");
  const auto* const changed =
      std::ranges::find(kFirstOpsets, node.op_type, &std::pair<std::string_view, int64_t>::first);
  const int64_t oldest = changed == kFirstOpsets.end() ? 1 : changed->second;
  if (found->second < oldest || found->second > kNewestOpset) {
    fail(ErrorKind::Unsupported, "opset {} is not supported, only {} to {}; onnx.version_converter can change it",
         found->second, oldest, kNewestOpset);
  }
  return found->second;
}

void check_shape(const ir::Dims& shape) {
  check_rank(shape.size());
  Shape fixed;
  for (const ir::Expr& size : shape) fixed.push_back(size.constant().value_or(-1));
  if (!can_be_counted(fixed)) fail(ErrorKind::InvalidModel, "its result has too many elements");
  // A variant gets past this, by fixing the size.
  if (std::ranges::any_of(shape, [](const ir::Expr& size) { return size.length() > ir::kLongestSize; }))
    fail(ErrorKind::Unsupported, "its result's size is too long an expression of the inputs' sizes");
}

}  // namespace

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

std::string explain_missing_operator(const Node& node) {
  return text("the operator {} is not supported", operator_name(node));
}

std::string refuse_rank(std::string_view name, size_t rank) {
  return rank > kMaxRank ? text("{} has rank {}, and the limit is {}", quote(name), rank, kMaxRank) : "";
}

void Lowerer::add_fault(std::string fault) {
  if (first_fault_.empty()) first_fault_ = std::move(fault);
}

Binding Lowerer::bind_initializer(const StoredTensor& stored) {
  if (!stored.tensor) {
    Binding foreign{{}, text("{} tensors are not supported", stored.kind)};
    const auto& packed = stored.packed;
    if (!packed || element_count(packed->shape) > ir::kLargestCount || packed->shape.size() > kMaxRank) return foreign;
    builder_.set_origin(text("initializer {}", quote(stored.name)));
    foreign.narrow = {
        packed->dtype, {packed->shape.begin(), packed->shape.end()}, builder_.constant(packed->codes), true};
    return foreign;
  }
  if (stored.tensor->count() > ir::kLargestCount) {
    return {
        {},
        text("{} has {} elements, and the most is {}", quote(stored.name), stored.tensor->count(), ir::kLargestCount)};
  }
  if (std::string refusal = refuse_rank(stored.name, stored.tensor->shape.size()); !refusal.empty())
    return {{}, refusal};
  builder_.set_origin(text("initializer {}", quote(stored.name)));
  return {builder_.constant(*stored.tensor)};
}

Bindings Lowerer::lower_graph(const Graph& graph, Scope& scope) {
  for (const StoredTensor& stored : graph.initializers) scope.names[stored.name] = bind_initializer(stored);
  for (const Node* node : live_nodes(graph)) {
    Bindings results = try_node(*node, scope);
    results.resize(node->outputs.size());
    for (size_t i = 0; i < results.size(); ++i) scope.names[node->outputs[i]] = std::move(results[i]);
  }
  Bindings outputs;
  for (const std::string_view name : graph.outputs) outputs.push_back(scope.find(name));
  return outputs;
}

Bindings Lowerer::try_node(const Node& node, const Scope& scope) {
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

Bindings Lowerer::lower_node(const Node& node, const Scope& scope) {
  if (is_standard(node, "Loop")) {
    if (const std::optional<ir::Value> bags = lower_bag_loop(builder_, node, scope)) return {{bags}};
  }
  if (find_lowering(node.domain, node.op_type) == nullptr && !is_standard(node, "If"))
    return inline_function(node, scope);
  opset_of(node, scope);
  Inputs inputs;
  NarrowInputs narrow;
  const bool takes_codes =
      node.op_type == "QuantizeLinear" || node.op_type == "DequantizeLinear" || node.op_type == "GatherBlockQuantized";
  for (const std::string_view name : node.inputs) {
    const Binding input = scope.find(name);
    if (input.narrow && takes_codes) {
      narrow[inputs.size()] = *input.narrow;
      inputs.emplace_back();
      continue;
    }
    if (!input.refusal.empty()) throw Error(ErrorKind::Unsupported, input.refusal);
    if (!input.value && !input.is_left_out) return {};
    inputs.push_back(input.value);
  }
  return apply(node, inputs, [&](const Inputs& given) { return lower_call(node, given, narrow, scope); });
}

Bindings Lowerer::lower_call(const Node& node, const Inputs& inputs, const NarrowInputs& narrow, const Scope& scope) {
  Call call(node, opset_of(node, scope), inputs, resolve_attributes(node, scope), builder_,
            [this](const ir::Expr& condition) { return decide(condition); });
  call.narrow_inputs = narrow;
  if (is_standard(node, "If")) return inline_branch(call, scope);

  if (builder_.size() > kMostPrimitives)
    fail(ErrorKind::Unsupported, "the model unrolls into more than {} primitive operations", kMostPrimitives);
  builder_.set_origin(describe(node));
  call.set_output(0, find_lowering(node.domain, node.op_type)(builder_, call));
  call.ignore("consumed_inputs");  // a hint for memory, before opset 6
  call.check_all_read();
  if (const std::optional<NarrowValue>& codes = call.narrow_output)
    return {{.refusal = text("{} tensors are not supported", name_of_foreign_type(static_cast<int64_t>(codes->dtype))),
             .narrow = codes}};
  Bindings results;
  for (const std::optional<ir::Value>& value : call.outputs()) {
    if (value) check_shape(builder_[*value].shape);
    results.push_back({value, value ? "" : text("output {} of {} is not supported", results.size(), node.op_type)});
  }
  for (const auto& [position, count] : call.counts()) {
    if (position >= results.size()) continue;
    results[position].count = count;
    results[position].refusal = text("the {} gives a result whose size depends on data", describe(node));
  }
  return results;
}

Bindings Lowerer::inline_branch(Call& call, const Scope& scope) {
  const Graph& branch = call.graph(call.integer_input(0, "condition") != 0 ? "then_branch" : "else_branch");
  if (!branch.inputs.empty() || branch.outputs.size() != call.output_count()) {
    fail(ErrorKind::InvalidModel, "its branch must have no inputs and {} outputs", call.output_count());
  }
  Scope inner{&scope, scope.opsets, scope.arguments};
  return lower_graph(branch, inner);
}

Bindings Lowerer::inline_function(const Node& node, const Scope& scope) {
  const Function* found = model_.document->function_called_by(node);
  if (found == nullptr) throw Error(ErrorKind::Unsupported, explain_missing_operator(node));
  const Function& function = *found;
  const Graph& body = function.body;
  if (node.inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size()) {
    fail(ErrorKind::InvalidModel, "it has more inputs or outputs than its function");
  }
  Attributes arguments = resolve_attributes(node, scope);
  for (const Attribute& fallback : function.defaults) arguments.emplace(fallback.name, &fallback);
  Scope inner{nullptr, &function.opsets, &arguments};
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    inner.names[body.inputs[i]] = scope.find(i < node.inputs.size() ? node.inputs[i] : "");
  }
  return lower_graph(body, inner);
}

}  // namespace lw::onnx
