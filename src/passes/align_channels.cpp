#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

// Only a large matmul hides the copy of its operands.
bool gains_by_padding(const ir::Graph& graph, const ir::Node& node) {
  constexpr int64_t kLarge = 256;
  if (const auto* conv = node.as<ir::Conv>()) return conv->groups == 1;
  if (node.as<ir::MatMul>() == nullptr || !is_float(node.dtype)) return false;
  const ir::Dims& right = graph[node.operands[1]].shape;
  return right[2].constant() >= kLarge && right[3].constant() >= kLarge &&
         node.shape[2].constant().value_or(kLarge) >= kLarge;
}

}  // namespace

ir::Graph align_channels(const ir::Graph& graph, Precision precision) {
  Rewriter rewriter(graph);
  const auto rule = [&](ir::Value value) -> std::optional<ir::Value> {
    const ir::Node& node = graph[value];
    if (!gains_by_padding(graph, node)) return std::nullopt;
    const DType dtype = graph[node.operands[0]].dtype;
    const auto unit = static_cast<int64_t>(16 / size_of(ir::operand_type(node, dtype, precision)));
    const ir::Expr missing = mod(-graph[node.operands[1]].shape[3], unit);
    if (missing == 0) return std::nullopt;

    ir::Builder& b = rewriter.builder();

    std::vector<ir::Value> operands = node.operands;
    for (ir::Value& operand : operands) {
      const ir::Value zero = ir::fill(b, {}, 0, graph[operand].dtype);
      operand = ir::pad(b, rewriter[operand], ir::Dims(4), {0, 0, 0, missing}, zero);
    }
    return b.add(node.primitive, std::move(operands), node.dtype, node.shape);
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
