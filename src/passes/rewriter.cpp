#include "passes/rewriter.h"

#include <algorithm>

namespace lw::passes {

Rewriter::Rewriter(const ir::Graph& graph)
    : graph_(graph),
      constant_(ir::find_constants(graph)),
      builder_(ir::Builder::successor_of(graph)),
      renamed_(graph.size(), -1) {}

ir::Graph Rewriter::run(const Rule& rule, const std::function<void(std::vector<ir::Value>&)>& finish) && {
  for (const bool constants : {true, false}) {
    for (ir::Value value = 0; value < graph_.size(); ++value) {
      if (constant_[value] != constants) continue;
      builder_.set_origin(graph_[value].origin);
      const std::optional<ir::Value> replacement = constants ? std::nullopt : rule(value);
      renamed_[value] = replacement ? *replacement : copy(graph_[value]);
    }
  }
  std::vector<ir::Value> outputs = graph_.outputs;
  for (ir::Value& output : outputs) output = renamed_[output];
  if (finish) finish(outputs);
  return std::move(builder_).finish(std::move(outputs));
}

ir::Value Rewriter::copy(const ir::Node& node) {
  if (node.as<ir::Input>() != nullptr) return builder_.input(node.dtype, node.shape);
  std::vector<ir::Value> operands = node.operands;
  for (ir::Value& operand : operands) operand = renamed_[operand];

  const auto* map = node.as<ir::Map>();
  if (map == nullptr || std::ranges::none_of(operands, [&](ir::Value x) { return builder_[x].is_view(); })) {
    return builder_.add(node.primitive, std::move(operands), node.dtype, node.shape);
  }
  return builder_.map(node.shape, [&](ir::MapBuilder& m, const ir::Dims& index) {
    return m.inline_body(map->body, index, [&](int operand, const ir::Dims& at, std::optional<ir::Scalar> mask) {
      return m.load(operands[operand], at, mask);
    });
  });
}

}  // namespace lw::passes
