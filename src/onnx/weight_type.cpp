#include <algorithm>
#include <map>

#include "onnx/document.h"
#include "onnx/model.h"

namespace lw::onnx {

DType weight_type(const Model& model) {
  std::map<DType, int64_t> elements;
  const auto count = [&](const StoredTensor& stored) {
    if (stored.tensor && is_float(stored.tensor->dtype)) elements[stored.tensor->dtype] += stored.tensor->count();
  };
  const Graph& graph = model.document->graph;
  std::ranges::for_each(graph.initializers, count);
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.tensor) count(*attribute.tensor);
    }
  }
  for (const TensorInfo& input : model.signature.inputs) {
    if (is_float(input.dtype)) ++elements[input.dtype];
  }
  const auto most = std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; });
  return most == elements.end() ? DType::Float32 : most->first;
}

}  // namespace lw::onnx
