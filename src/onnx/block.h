#pragma once

#include <unordered_map>
#include <unordered_set>

#include "onnx/document.h"
#include "onnx/refusals.h"

namespace lw::onnx {

using Names = std::vector<std::string_view>;
using NameSet = std::unordered_set<std::string_view>;

// Ascending positions in Block::nodes.
using NodeSet = std::vector<size_t>;

// If, Loop or Scan.
bool is_control(const Node& node);

// A graph that runs in stages: the model's own, or the body of a control node.
//
// A constant node depends on initializers alone. It is never run for its own sake: each part that needs its result
// takes a copy of it, so that weights stay weights and do not travel from part to part. A QuantizeLinear that gives a
// NarrowValue counts as one too, since that cannot travel.
class Block {
 public:
  // A body takes over the constants that it reads from `outer`. Its other captures follow its own inputs.
  // The initializers that are `fed` are inputs, after the graph's own.
  Block(const Document& document, const Graph& graph, const Block* outer, const Names& fed = {});

  const Node& operator[](size_t node) const { return *nodes_[node]; }
  const Names& reads(size_t node) const { return reads_[node]; }
  bool is_constant(size_t node) const { return is_constant_[node]; }
  const Names& inputs() const { return inputs_; }
  const Names& outputs() const { return outputs_; }
  size_t own_inputs() const { return own_inputs_; }
  NodeSet all_nodes() const;

  // By a node, or as an output.
  bool is_read(std::string_view name) const { return read_.contains(name); }

  // Null if it is not one.
  const StoredTensor* initializer(std::string_view name) const;

  // `nodes`, and the constant nodes among `pending` that they depend on.
  NodeSet with_constants(const NodeSet& nodes, const NodeSet& pending) const;

  // What is left to do of `pending` once `done` has run.
  NodeSet after(const NodeSet& pending, const NodeSet& done) const;

  // What `nodes` and `also` read from other nodes and from the inputs.
  Names free_names(const NodeSet& nodes, const Names& also = {}) const;

  // Whether the engine has no way to run the node's operator.
  bool lacks(const Node& node) const;

  // Adds the operators that the engine lacks in the node, in its subgraphs and in the function that it calls.
  void add_missing_operators(const Node& node, Refusals& refusals) const;

 private:
  void take_constants(const Graph& graph, const Block& outer);
  bool gives_narrow_value(const Node& node) const;
  void find_constants();
  void add_missing_operators(const Node& node, Refusals& refusals, std::unordered_set<const Graph*>& seen,
                             int depth) const;

  const Document& document_;
  std::vector<const Node*> nodes_;
  std::vector<Names> reads_;
  std::vector<bool> is_constant_;
  std::unordered_map<std::string_view, size_t> constant_producers_;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  Names inputs_;
  Names outputs_;
  size_t own_inputs_;
  NameSet read_;
};

}  // namespace lw::onnx
