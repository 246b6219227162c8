#include "base/dump.h"
#include "passes/passes.h"

namespace lw::passes {

ir::Graph optimise(ir::Graph graph, Precision precision) {
  const auto accept = [&](ir::Graph result, const char* name) {
    graph = remove_dead_nodes(std::move(result));
    dump(text("{}.ir", name), [&] { return ir::to_string(graph); });
    ir::verify(graph);
  };
  accept(std::move(graph), "lowered");
  accept(fuse_attention(graph), "fuse_attention");
  accept(merge_projections(graph), "merge_projections");
  accept(align_channels(graph, precision), "align_channels");
  return graph;
}

}  // namespace lw::passes
