// Every value that depends on an input gets a new first axis, and no primitive reads along it. So a request's result
// cannot depend on another's data, whatever the model does with its own axes.
#include <algorithm>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Node;
using ir::Value;

std::vector<bool> find_stacked(const ir::Graph& graph) {
  std::vector<bool> stacked(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    stacked[value] = graph[value].as<ir::Input>() != nullptr ||
                     std::ranges::any_of(graph[value].operands, [&](Value operand) { return stacked[operand]; });
  }
  return stacked;
}

class Stacker {
 public:
  explicit Stacker(const ir::Graph& graph)
      : graph_(graph),
        is_stacked_(find_stacked(graph)),
        rewriter_(graph),
        b_(rewriter_.builder()),
        requests_(b_.add_size("requests")) {}

  ir::Graph run() && {
    ir::Graph result = std::move(rewriter_).run(
        [&](Value value) { return is_stacked_[value] ? std::optional(stack(graph_[value])) : std::nullopt; });
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      if (is_stacked_[graph_.outputs[i]]) continue;
      const Node shared = result[result.outputs[i]];
      const ir::Instruction load{.op = ir::Op::Load, .type = shared.dtype, .index = ir::loop_index(shared.shape, 1)};
      result.nodes.push_back(
          {ir::Map{{{load}}}, {result.outputs[i]}, shared.dtype, with_first(requests_, shared.shape), shared.origin});
      result.outputs[i] = result.size() - 1;
    }
    return result;
  }

 private:
  Value stack(const Node& node) {
    const Dims shape = with_first(requests_, node.shape);
    if (node.as<ir::Input>() != nullptr) return b_.input(node.dtype, shape);
    if (const auto* map = node.as<ir::Map>()) {
      return b_.map(shape, [&](ir::MapBuilder& m, const Dims& index) {
        return inline_for(m, index[0], map->body, node.operands, std::span(index).subspan(1));
      });
    }
    if (const auto* reduce = node.as<ir::Reduce>()) {
      ir::Reduce moved = *reduce;
      for (int& axis : moved.axes) ++axis;
      return b_.add(std::move(moved), {rewriter_[node.operands[0]]}, node.dtype, shape);
    }
    if (const auto* scan = node.as<ir::Scan>()) {
      return b_.add(ir::Scan{scan->combine, scan->axis + 1}, {rewriter_[node.operands[0]]}, node.dtype, shape);
    }
    return node.is_routine() ? stack_routine(node) : stack_gemm(node);
  }

  // Each request's rows become rows of one routine.
  Value stack_routine(const Node& node) {
    std::vector<Value> operands = node.operands;
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = i < node.operands_with_rows().size() ? fold(operands[i], 0) : rewriter_[operands[i]];
    return unfolded(b_.add(node.primitive, operands, node.dtype, folded_shape(node.shape, 0)), node.shape, 0);
  }

  ir::Scalar inline_for(ir::MapBuilder& m, const Expr& request, const ir::Body& body, std::span<const Value> operands,
                        std::span<const Expr> index) const {
    return m.inline_body(body, index, [&](int operand, const Dims& at, std::optional<ir::Scalar> mask) {
      const Value old = operands[operand];
      return m.load(rewriter_[old], is_stacked_[old] ? with_first(request, at) : at, mask);
    });
  }

  // GEMMs have rank 4, so the requests are folded into one of their axes. An operand that all requests share stays
  // as it is where it can, and is then read once for the whole batch.
  Value stack_gemm(const Node& node) {
    std::vector<Value> operands;
    int result_axis = 0;
    ir::Primitive primitive = node.primitive;
    const Value left = node.operands[0];
    const Value right = node.operands[1];
    if (node.as<ir::Conv>() != nullptr) {
      operands = {fold(left, 0), rewriter_[right]};
    } else if (node.as<ir::Attention>() != nullptr) {
      operands = {fold(left, 0), fold(right, 0), fold(node.operands[2], 0)};
      std::get<ir::Attention>(primitive).score = stack_score(node, operands);
      if (node.as<ir::Attention>()->past) operands.push_back(fold(node.operands.back(), 0));
    } else if (!is_stacked_[right]) {
      operands = {fold(left, 2), rewriter_[right]};
      result_axis = 2;
    } else if (!is_stacked_[left]) {
      operands = {rewriter_[left], fold(right, 2)};
      result_axis = 3;
    } else {
      operands = {fold(left, 0), fold(right, 0)};
    }
    const Value folded = b_.add(std::move(primitive), operands, node.dtype, folded_shape(node.shape, result_axis));
    return unfolded(folded, node.shape, result_axis);
  }

  // `shape` is that of one request.
  Value unfolded(Value folded, const Dims& shape, int axis) {
    return b_.map(with_first(requests_, shape), [&](ir::MapBuilder& m, const Dims& index) {
      Dims at(index.begin() + 1, index.end());
      at[axis] = index[0] * shape[axis] + at[axis];
      return m.load(folded, at);
    });
  }

  // Appends the score function's own operands.
  ir::Body stack_score(const Node& node, std::vector<Value>& operands) const {
    const Dims scores = score_shape(graph_, node);
    Dims index = ir::loop_index(folded_shape(scores, 0));
    const Expr request = unfold(index[0], scores[0]);
    ir::MapBuilder m(b_);
    std::vector<Value> extra;
    ir::Body score = m.finish(
        inline_for(m, request, node.as<ir::Attention>()->score, std::span(node.operands).subspan(3), index), extra);
    operands.insert(operands.end(), extra.begin(), extra.end());
    return score;
  }

  Dims folded_shape(Dims shape, int axis) const {
    shape[axis] = requests_ * shape[axis];
    return shape;
  }

  // Gives the request's number, and leaves in `position` the place within that request.
  static Expr unfold(Expr& position, const Expr& size) {
    const Expr request = floor_div(position, size);
    position = position - request * size;
    return request;
  }

  Value fold(Value old, int axis) {
    const Dims& shape = graph_[old].shape;
    return b_.map(folded_shape(shape, axis), [&](ir::MapBuilder& m, Dims index) {
      const Expr request = unfold(index[axis], shape[axis]);
      return m.load(rewriter_[old], is_stacked_[old] ? with_first(request, index) : index);
    });
  }

  const ir::Graph& graph_;
  std::vector<bool> is_stacked_;
  Rewriter rewriter_;
  ir::Builder& b_;
  Expr requests_;
};

}  // namespace

std::string find_obstacle_to_stacking(const ir::Graph& graph) {
  if (graph.inputs.empty()) return "the model has no inputs";
  const std::vector<bool> is_stacked = find_stacked(graph);
  for (const Node& node : graph.nodes) {
    if (node.as<ir::Conv>() != nullptr && is_stacked[node.operands[1]]) {
      return text("the filters of {} come from the inputs, and a convolution has one set of filters", node.origin);
    }
    const auto shared = std::span(node.operands).subspan(node.operands_with_rows().size());
    if (std::ranges::any_of(shared, [&](Value operand) { return is_stacked[operand]; }))
      return text("the weights of {} come from the inputs, and it has one set of weights", node.origin);
  }
  return {};
}

ir::Graph stack_requests(const ir::Graph& graph) { return Stacker(graph).run(); }

}  // namespace lw::passes
