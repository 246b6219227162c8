#include "passes/passes.h"

namespace lw::passes {

ir::Graph unorder_scatters(ir::Graph graph, bool keeps_bits) {
  for (ir::Node& node : graph.nodes) {
    auto* const scatter = std::get_if<ir::Scatter>(&node.primitive);
    if (scatter == nullptr || !scatter->combine || !scatter->is_ordered) continue;
    if (size_of(node.dtype) < sizeof(int32_t) || (keeps_bits && is_float(node.dtype))) continue;
    scatter->is_ordered = false;
    node.operands.pop_back();
  }
  return graph;
}

}  // namespace lw::passes
