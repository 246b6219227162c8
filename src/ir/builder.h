#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "ir/body_builder.h"
#include "ir/graph.h"

namespace lw::ir {

class Builder;

// Builds the body of a map, whose operands are the values that it loads.
class MapBuilder : public BodyBuilder {
 public:
  explicit MapBuilder(const Builder& graph) : graph_(graph) {}

  // `index` must be in range wherever `mask` is true.
  Scalar load(Value value, const Dims& index, std::optional<Scalar> mask = {});

 private:
  const Builder& graph_;
};

// Appends nodes to a graph. Equal nodes are merged, loads look through views, and a small map of values that are
// known from constants and sizes is folded: that is all it takes for shape arithmetic to leave the graph.
class Builder {
 public:
  using ElementFunction = std::function<Scalar(MapBuilder&, const Dims& index)>;

  Builder() = default;
  // Starts with the sizes, requirements and checks of `graph`, and no nodes.
  static Builder successor_of(const Graph& graph);

  // Names the model's node that later additions come from.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  Expr add_size(std::string name);
  Value input(DType dtype, Dims shape);
  Value constant(Tensor tensor);

  // The run's RandomKey, as uint64 [2], and a number that no other random node of this graph has.
  Value random_key();
  uint64_t count_random_node() { return random_nodes_++; }

  Value map(const Dims& shape, const ElementFunction& element);

  // Any primitive, as it is. ops.h has the convenient forms.
  Value add(Primitive primitive, std::vector<Value> operands, DType dtype, Dims shape);

  // Fails a request whose sizes make `condition` 0, or throws InvalidModel now if all sizes do.
  void require(const Expr& condition, std::string message, Dims values = {});

  // Says whether the graph may be built for only those sizes that meet a condition. Without one, it may not.
  void set_size_guard(std::function<bool(const Expr&)> guard) { size_guard_ = std::move(guard); }
  bool may_assume(const Expr& condition) const { return size_guard_ && size_guard_(condition); }

  // Whether two formulas give the same at a few large sizes. That proves nothing, but makes it worth a guard.
  enum class Trials : uint8_t { EqualSizes, UnequalSizes };
  bool agree_on_trials(const Expr& x, const Expr& y, Trials trials) const;

  // For BodyBuilder::checked_index.
  int add_check(std::string source, const Expr& extent);
  // For BodyBuilder::checked. A {} in `message` stands for the offending number.
  int add_check(std::string message);
  // For a pass that carries one over.
  int add_check(IndexCheck check);

  // References into the graph last until the next node is added.
  const Node& operator[](Value value) const { return graph_.nodes[value]; }
  int size() const { return graph_.size(); }
  DType dtype(Value value) const { return graph_.nodes[value].dtype; }
  Dims shape(Value value) const { return graph_.nodes[value].shape; }
  int rank(Value value) const { return graph_.nodes[value].rank(); }
  std::string format(const Dims& shape) const { return to_string(shape, graph_.size_names); }

  // The elements of a small integer or bool tensor, where constants and sizes fix them.
  std::optional<Dims> known_integers(Value value) const;

  // The tensor itself, where it is a constant or was folded into one.
  std::optional<Tensor> known_tensor(Value value) const;

  Graph finish(std::vector<Value> outputs) &&;

 private:
  std::optional<Value> fold(const Body& body, const std::vector<Value>& operands, const Dims& shape);

  Graph graph_;
  std::string origin_;
  std::function<bool(const Expr&)> size_guard_;
  uint64_t random_nodes_ = 0;
  std::unordered_multimap<uint64_t, Value> by_hash_;
  std::unordered_multimap<uint64_t, size_t> requirements_by_hash_;
};

}  // namespace lw::ir
