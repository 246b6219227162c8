#include "passes/weight_rows.h"

#include "ir/block_weights.h"
#include "ir/ops.h"

namespace lw::passes {

using ir::Value;

std::optional<WeightForm> weight_form(const ir::Graph& graph, const Rewriter& rewriter, Value matmul) {
  const ir::Node& node = graph[matmul];
  if (node.as<ir::MatMul>() == nullptr || node.shape[0] != 1 || node.shape[1] != 1) return std::nullopt;
  if (rewriter.is_constant(node.operands[1])) return WeightForm();
  const std::optional<ir::BlockWeights> packed = block_weights_of(graph, node, rewriter.constants());
  if (!packed) return std::nullopt;
  return WeightForm{packed->bits, packed->block,
                    packed->zeros ? std::optional(graph[*packed->zeros].dtype) : std::nullopt};
}

Value arranged_weights(const ir::Graph& graph, Rewriter& rewriter, std::span<const Value> matmuls,
                       const ArrangeRows& arrange) {
  ir::Builder& b = rewriter.builder();
  ir::Expr rows;
  const auto arranged = [&](const auto& part_of) {
    std::vector<Value> parts;
    for (const Value matmul : matmuls) {
      const Value part = rewriter[part_of(graph[matmul])];
      const ir::Expr& own_rows = graph[matmul].shape[3];
      parts.push_back(ir::reshape(b, part, {1, 1, own_rows, floor_div(product(b.shape(part)), own_rows)}));
    }
    const Value all = arrange(parts);
    rows = product(ir::with(b.shape(all), b.rank(all) - 1, 1));
    return all;
  };
  const auto blocks_of = [&](const ir::Node& matmul) { return block_weights_of(graph, matmul, rewriter.constants()); };
  const ir::Expr& k = graph[graph[matmuls[0]].operands[1]].shape[3];
  std::optional<ir::BlockWeights> packed = blocks_of(graph[matmuls[0]]);
  if (!packed) {
    const Value all = arranged([](const ir::Node& matmul) { return matmul.operands[1]; });
    return ir::reshape(b, all, {1, 1, rows, k});
  }
  packed->codes = arranged([&](const ir::Node& matmul) { return blocks_of(matmul).value().codes; });
  packed->scales = arranged([&](const ir::Node& matmul) { return blocks_of(matmul).value().scales; });
  if (packed->zeros)
    packed->zeros = arranged([&](const ir::Node& matmul) { return blocks_of(matmul).value().zeros.value(); });
  return dequantized(b, *packed, rows.constant_term(), k.constant_term());
}

}  // namespace lw::passes
