#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

constexpr int64_t kMostSmall = 8;

bool is_small(const ir::Expr& size) { return size.constant().value_or(INT64_MAX) <= kMostSmall; }

}  // namespace

ir::Graph expand_small_matmuls(const ir::Graph& graph) {
  Rewriter rewriter(graph);
  const auto rule = [&](ir::Value value) -> std::optional<ir::Value> {
    const ir::Node& node = graph[value];
    if (node.as<ir::MatMul>() == nullptr || !is_float(node.dtype)) return std::nullopt;
    const ir::Value left = node.operands[0];
    const ir::Value right = node.operands[1];
    // Weights can be laid out for a GEMV while loading, and a batch then reads them once.
    const bool reads_once =
        node.shape[3] == 1 ? !rewriter.is_constant(left) : node.shape[2] == 1 && !rewriter.is_constant(right);
    const bool is_tiny = is_small(graph[left].shape[3]) && (is_small(node.shape[2]) || is_small(node.shape[3]));
    if (!reads_once && !is_tiny) return std::nullopt;
    return matmul_by_reduction(rewriter.builder(), rewriter[left], rewriter[right], node.dtype);
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
