#include "onnx/block.h"

#include <algorithm>
#include <numeric>

#include "onnx/lowerer.h"
#include "onnx/operators/table.h"
#include "onnx/random_nodes.h"

namespace lw::onnx {
namespace {

void add_names_defined_within(const Node& node, NameSet& names) {  // NOLINT(misc-no-recursion)
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& graph : attribute.graphs) {
      names.insert(graph.inputs.begin(), graph.inputs.end());
      for (const StoredTensor& stored : graph.initializers) names.insert(stored.name);
      for (const Node& inner : graph.nodes) {
        names.insert(inner.outputs.begin(), inner.outputs.end());
        add_names_defined_within(inner, names);
      }
    }
  }
}

}  // namespace

bool is_control(const Node& node) {
  return is_standard(node, "If") || is_standard(node, "Loop") || is_standard(node, "Scan");
}

Block::Block(const Document& document, const Graph& graph, const Block* outer, const Names& fed)
    : document_(document),
      inputs_(graph.inputs),
      outputs_(graph.outputs),
      own_inputs_(graph.inputs.size()),
      read_(outputs_.begin(), outputs_.end()) {
  if (outer != nullptr) take_constants(graph, *outer);
  for (const StoredTensor& stored : graph.initializers) initializers_[stored.name] = &stored;
  for (const std::string_view name : fed) {
    initializers_.erase(name);
    inputs_.push_back(name);
  }
  std::ranges::copy(live_nodes(graph), std::back_inserter(nodes_));
  for (const Node* node : nodes_) reads_.push_back(names_read_by(*node));
  for (const Names& names : reads_) read_.insert(names.begin(), names.end());
  find_constants();
}

void Block::take_constants(const Graph& graph, const Block& outer) {
  const auto take_initializer = [&](std::string_view name) {
    const StoredTensor* stored = outer.initializer(name);
    if (stored != nullptr) initializers_[name] = stored;
    return stored != nullptr;
  };
  NodeSet producers;
  for (const std::string_view name : graph.captures) {
    if (const auto found = outer.constant_producers_.find(name); found != outer.constant_producers_.end()) {
      producers.push_back(found->second);
    } else if (!take_initializer(name)) {
      inputs_.push_back(name);
    }
  }
  std::ranges::sort(producers);
  for (const size_t node : outer.with_constants(producers, outer.all_nodes())) {
    nodes_.push_back(&outer[node]);
    std::ranges::for_each(outer.reads(node), take_initializer);
  }
}

bool Block::gives_narrow_value(const Node& node) const {
  if (node.op_type != "QuantizeLinear" || find_lowering(node.domain, node.op_type) == nullptr) return false;
  const StoredTensor* zero = node.inputs.size() > 2 ? initializer(node.inputs[2]) : nullptr;
  const Attribute* type = node.attribute("output_dtype");
  const bool has_type = type != nullptr && !type->ints.empty();
  return (zero != nullptr && zero->packed) ||
         (has_type && is_narrow(any_dtype_from_code(type->ints[0]).value_or(DType::UInt8)));
}

void Block::find_constants() {
  // The host needs these as tensors.
  NameSet materialised(outputs_.begin(), outputs_.end());
  for (const Node* node : nodes_) {
    if (is_control(*node)) materialised.insert(node->inputs.begin(), node->inputs.end());
  }
  materialised.erase("");
  // A body that has another meaning for one of a node's names could not take the node over.
  NameSet shadowed;
  for (const Node* node : nodes_) add_names_defined_within(*node, shadowed);
  shadowed.erase("");
  const auto is_fixed = [&](std::string_view name) {
    return (initializers_.contains(name) || constant_producers_.contains(name)) && !shadowed.contains(name);
  };
  const auto must_be_run = [&](std::string_view name) {
    return materialised.contains(name) || shadowed.contains(name);
  };
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = *nodes_[i];
    is_constant_.push_back(find_lowering(node.domain, node.op_type) != nullptr && !is_random(node) &&
                           std::ranges::all_of(reads_[i], is_fixed) && std::ranges::none_of(node.outputs, must_be_run));
    if (is_constant_.back()) {
      for (const std::string_view name : node.outputs) constant_producers_[name] = i;
    } else if (gives_narrow_value(node)) {
      is_constant_.back() = std::ranges::none_of(node.outputs, must_be_run);
    }
  }
}

NodeSet Block::all_nodes() const {
  NodeSet all(nodes_.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

const StoredTensor* Block::initializer(std::string_view name) const {
  const auto found = initializers_.find(name);
  return found == initializers_.end() ? nullptr : found->second;
}

NodeSet Block::with_constants(const NodeSet& nodes, const NodeSet& pending) const {
  NameSet needed;
  const auto is_needed = [&](std::string_view name) { return needed.contains(name); };
  NodeSet all;
  for (auto node = pending.rbegin(); node != pending.rend(); ++node) {
    const bool is_read = is_constant_[*node] && std::ranges::any_of(nodes_[*node]->outputs, is_needed);
    if (!is_read && !std::ranges::binary_search(nodes, *node)) continue;
    all.push_back(*node);
    needed.insert(reads_[*node].begin(), reads_[*node].end());
  }
  std::ranges::reverse(all);
  return all;
}

NodeSet Block::after(const NodeSet& pending, const NodeSet& done) const {
  NodeSet rest;
  std::ranges::set_difference(pending, done, std::back_inserter(rest));
  NodeSet varying = rest;
  std::erase_if(varying, [&](size_t node) { return is_constant_[node]; });
  return with_constants(varying, rest);
}

Names Block::free_names(const NodeSet& nodes, const Names& also) const {
  NameSet seen;
  Names names;
  const auto read = [&](std::string_view name) {
    if (!initializers_.contains(name) && seen.insert(name).second) names.push_back(name);
  };
  for (const size_t node : nodes) {
    std::ranges::for_each(reads_[node], read);
    seen.insert(nodes_[node]->outputs.begin(), nodes_[node]->outputs.end());
  }
  std::ranges::for_each(also, read);
  return names;
}

bool Block::lacks(const Node& node) const {
  return find_lowering(node.domain, node.op_type) == nullptr && !is_control(node) &&
         document_.function_called_by(node) == nullptr;
}

void Block::add_missing_operators(const Node& node, Refusals& refusals) const {
  std::unordered_set<const Graph*> seen;
  add_missing_operators(node, refusals, seen, 0);
}

// NOLINTNEXTLINE(misc-no-recursion)
void Block::add_missing_operators(const Node& node, Refusals& refusals, std::unordered_set<const Graph*>& seen,
                                  int depth) const {
  if (lacks(node)) return refusals.add(node, explain_missing_operator(node));
  std::vector<const Graph*> graphs;
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& graph : attribute.graphs) graphs.push_back(&graph);
  }
  const Function* function = document_.function_called_by(node);
  if (function != nullptr && find_lowering(node.domain, node.op_type) == nullptr) graphs.push_back(&function->body);
  for (const Graph* graph : graphs) {
    if (depth > kMaxNesting || !seen.insert(graph).second) continue;
    for (const Node* inner : live_nodes(*graph)) add_missing_operators(*inner, refusals, seen, depth + 1);
  }
}

}  // namespace lw::onnx
