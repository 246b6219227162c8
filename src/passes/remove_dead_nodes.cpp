#include "passes/passes.h"

namespace lw::passes {

ir::Graph remove_dead_nodes(ir::Graph graph) {
  std::vector<bool> live(graph.size());
  for (const ir::Value value : graph.inputs) live[value] = true;
  for (const ir::Value value : graph.outputs) live[value] = true;
  for (ir::Value value = graph.size() - 1; value >= 0; --value) {
    if (!live[value]) continue;
    for (const ir::Value operand : graph[value].operands) live[operand] = true;
  }

  std::vector<ir::Value> renamed(graph.size());
  const auto rename = [&](std::vector<ir::Value>& values) {
    for (ir::Value& value : values) value = renamed[value];
  };
  std::vector<ir::Node> kept;
  for (ir::Value value = 0; value < graph.size(); ++value) {
    if (!live[value]) continue;
    renamed[value] = static_cast<ir::Value>(kept.size());
    rename(kept.emplace_back(std::move(graph.nodes[value])).operands);
  }
  graph.nodes = std::move(kept);
  rename(graph.inputs);
  rename(graph.outputs);
  return graph;
}

}  // namespace lw::passes
