#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/projection.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Value;

constexpr int kMostMaps = 10;

// As views, concatenations and the parts of a rotary embedding do. A product with a constant is better off as an
// epilogue.
bool only_moves_and_mixes(const ir::Node& node) {
  using ir::Op;
  const auto is_allowed = [&](const ir::Instruction& in) {
    const bool mixes = in.op == Op::Add || in.op == Op::Sub || in.op == Op::Mul || in.op == Op::Div;
    return in.op == Op::Load || in.op == Op::Select || in.op == Op::Index || in.op == Op::Neg || in.op == Op::Cast ||
           mixes;
  };
  return std::ranges::all_of(node.as<ir::Map>()->body.instructions, is_allowed);
}

class Merger {
 public:
  explicit Merger(const ir::Graph& graph) : graph_(graph), users_(ir::users_of(graph)), rewriter_(graph) {
    for (Value value = 0; value < graph.size(); ++value) {
      const std::optional<Projection> projection = match_projection(graph, users_, rewriter_, value);
      if (!projection) continue;
      // Other users each want their own activation in the epilogue, which a merged matmul cannot give them. A session's
      // first tokens need the last layer's keys only for later, and that plan must share the others' weights.
      const auto is_returned = [&](Value user) { return is_only_returned(user); };
      if (feeds_only_attention(projection->result) || std::ranges::all_of(users_[projection->result], is_returned))
        by_input_[graph[value].operands[0]].push_back(*projection);
    }
    std::erase_if(by_input_, [&](const auto& group) {
      return std::ranges::none_of(group.second,
                                  [&](const Projection& part) { return feeds_only_attention(part.result); });
    });
  }

  ir::Graph run() && {
    return std::move(rewriter_).run([&](Value value) -> std::optional<Value> {
      const ir::Node& node = graph_[value];
      if (node.as<ir::MatMul>() != nullptr) {
        if (auto group = by_input_.extract(node.operands[0]); group && group.mapped().size() > 1) merge(group.mapped());
      }
      const auto replacement = replacements_.find(value);
      return replacement == replacements_.end() ? std::nullopt : std::optional(replacement->second);
    });
  }

 private:
  // Also after being joined to past keys or values, so that a decoder's plans with and without a past share weights,
  // and after a norm of each head and a rotary embedding.
  bool feeds_only_attention(Value value, int maps_left = kMostMaps) const {
    const auto is_aside = [&](Value user) { return is_statistic_of_heads(user, value) || is_only_returned(user); };
    return !std::ranges::all_of(users_[value], is_aside) && std::ranges::all_of(users_[value], [&](Value user) {
      if (is_aside(user)) return true;
      const bool is_passed = maps_left > 0 && passes_on(user);
      return is_passed ? feeds_only_attention(user, maps_left - 1) : graph_[user].as<ir::Attention>() != nullptr;
    });
  }

  bool passes_on(Value value) const {
    return graph_[value].as<ir::Map>() != nullptr && only_moves_and_mixes(graph_[value]);
  }

  // As new keys and values are, for the next run's past.
  bool is_only_returned(Value value, int maps_left = kMostMaps) const {
    const auto goes_on = [&](Value user) { return is_only_returned(user, maps_left - 1); };
    return maps_left > 0 && passes_on(value) && std::ranges::all_of(users_[value], goes_on);
  }

  bool is_statistic_of_heads(Value value, Value of) const {
    const auto is_reduction = [&](Value x) { return graph_[x].as<ir::Reduce>() != nullptr; };
    return is_reduction(value) ||
           (graph_[value].operands == std::vector{of} && users_[value].size() == 1 && is_reduction(users_[value][0]));
  }

  void merge(const std::vector<Projection>& group) {
    const std::optional<Value> merged = join_projections(graph_, rewriter_, group);
    if (!merged) return;
    ir::Builder& b = rewriter_.builder();
    Expr first_column;
    for (const Projection& part : group) {
      replacements_[part.result] = b.map(graph_[part.result].shape, [&](ir::MapBuilder& m, const Dims&) {
        return m.load(*merged, {0, 0, part.index[2], part.index[3] + first_column});
      });
      first_column = first_column + graph_[part.matmul].shape[3];
    }
  }

  const ir::Graph& graph_;
  std::vector<std::vector<Value>> users_;
  Rewriter rewriter_;
  std::map<Value, std::vector<Projection>> by_input_;
  std::map<Value, Value> replacements_;
};

}  // namespace

ir::Graph merge_projections(const ir::Graph& graph) { return Merger(graph).run(); }

}  // namespace lw::passes
