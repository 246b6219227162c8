#include "onnx/read/extent.h"

#include <algorithm>
#include <unordered_map>

namespace lw::onnx {
namespace {

constexpr size_t kMaxNodes = 500'000;

struct Extent {
  size_t nodes = 0;
  int levels = 0;  // of subgraphs and calls within it
};

class Measurer {
 public:
  explicit Measurer(const Document& document) : document_(document) {}

  Extent measure(const Graph& graph, int depth) {
    const auto known = extents_.find(&graph);
    if (depth + (known == extents_.end() ? 0 : known->second.levels) > kMaxNesting) {
      fail(ErrorKind::InvalidModel, "functions and subgraphs are nested more than {} deep, or a function calls itself",
           kMaxNesting);
    }
    if (known != extents_.end()) return known->second;

    Extent extent{graph.nodes.size()};
    const auto add = [&](const Graph& inner) {
      const Extent within = measure(inner, depth + 1);
      extent = {extent.nodes + within.nodes, std::max(extent.levels, within.levels + 1)};
      check_node_count(extent.nodes);
    };
    for (const Node& node : graph.nodes) {
      for (const Attribute& attribute : node.attributes) std::ranges::for_each(attribute.graphs, add);
      if (const Function* called = document_.function_called_by(node)) add(called->body);
    }
    return extents_[&graph] = extent;
  }

 private:
  const Document& document_;
  std::unordered_map<const Graph*, Extent> extents_;
};

}  // namespace

bool can_be_counted(Shape shape) {
  std::erase_if(shape, [](int64_t size) { return size < 0; });
  try {
    element_count(shape);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void check_node_count(size_t nodes) {
  if (nodes <= kMaxNodes) return;
  fail(ErrorKind::InvalidModel, "it has more than {} nodes, counting those of its subgraphs and of each call",
       kMaxNodes);
}

void check_extent(const Document& document) { Measurer(document).measure(document.graph, 0); }

}  // namespace lw::onnx
