#include <algorithm>
#include <ranges>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {

std::optional<ir::Graph> expand_constant_matmuls(const ir::Graph& graph) {
  // The host takes about a tenth of a second for so many.
  constexpr double kMostProducts = 1 << 23;
  const std::vector<bool> folds = ir::find_constants(graph, [&](const ir::Node& node) {
    if (node.as<ir::MatMul>() == nullptr || !is_float(graph[node.operands[0]].dtype)) return false;
    auto products = static_cast<double>(graph[node.operands[0]].shape[3].constant_term());
    for (const ir::Expr& size : node.shape) products *= static_cast<double>(size.constant_term());
    return products <= kMostProducts;
  });
  const auto is_expanded = [&](ir::Value value) { return folds[value] && graph[value].as<ir::MatMul>() != nullptr; };
  if (std::ranges::none_of(std::views::iota(0, graph.size()), is_expanded)) return std::nullopt;
  Rewriter rewriter(graph);
  const auto rule = [&](ir::Value value) -> std::optional<ir::Value> {
    if (!is_expanded(value)) return std::nullopt;
    const ir::Node& node = graph[value];
    return matmul_by_reduction(rewriter.builder(), rewriter[node.operands[0]], rewriter[node.operands[1]], node.dtype);
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
