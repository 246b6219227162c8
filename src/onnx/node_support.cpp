#include "onnx/node_support.h"

#include <algorithm>

#include "onnx/hints.h"
#include "onnx/part.h"
#include "onnx/read/decode.h"

namespace lw::onnx {

std::vector<RefusedNode> find_refused_nodes(const Model& model) {
  const Graph& graph = model.document->graph;
  const Block block(*model.document, graph, nullptr);
  const NodeSet all = block.all_nodes();
  const auto declared = declared_types(graph);
  std::vector<RefusedNode> refused;
  for (const size_t node : all) {
    const NodeSet nodes = block.with_constants({node}, all);
    Frontier frontier{.names = block.free_names(nodes)};
    std::vector<TensorInfo> read;
    for (const std::string_view name : frontier.names) {
      const auto found = declared.find(name);
      read.push_back(found == declared.end() ? TensorInfo() : found->second);
    }
    frontier.types = Hints(std::move(read), false).likely_types();
    if (const std::optional<std::string> reason = refusal_of_last(model, block, nodes, frontier))
      refused.push_back(
          {std::string(*std::ranges::find_if_not(block[node].outputs, &std::string_view::empty)), *reason});
  }
  return refused;
}

}  // namespace lw::onnx
