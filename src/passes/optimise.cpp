#include <algorithm>

#include "base/dump.h"
#include "passes/passes.h"

namespace lw::passes {

ir::Graph tidied(ir::Graph graph, const char* pass) {
  graph = remove_dead_nodes(std::move(graph));
  dump(text("{}.ir", pass), [&] { return ir::to_string(graph); });
  ir::verify(graph);
  return graph;
}

ir::Graph optimise_attention(ir::Graph graph, Precision precision) {
  graph = tidied(std::move(graph), "lowered");
  if (std::optional<ir::Graph> expanded = expand_constant_matmuls(graph))
    graph = tidied(*std::move(expanded), "expand_constant_matmuls");
  if (std::ranges::any_of(graph.nodes, ir::is_byte, &ir::Node::dtype))
    graph = tidied(quantize_early(graph), "quantize_early");
  graph = tidied(fuse_attention(graph, precision), "fuse_attention");
  return tidied(factor_scores(graph), "factor_scores");
}

ir::Graph optimise_gemms(ir::Graph graph, Precision precision) {
  graph = tidied(merge_projections(graph), "merge_projections");
  graph = tidied(protect_gemms(std::move(graph), precision), "protect_gemms");
  return tidied(pair_columns(graph), "pair_columns");
}

ir::Graph optimise(ir::Graph graph, Precision precision) {
  return optimise_gemms(optimise_attention(std::move(graph), precision), precision);
}

ir::Graph for_tensor_cores(const ir::Graph& graph, Precision precision) {
  const ir::Graph widened = tidied(widen_convolutions(graph, precision), "widen_convolutions");
  return tidied(align_channels(widened, precision), "align_channels");
}

}  // namespace lw::passes
