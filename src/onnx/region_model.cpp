// The field numbers are those of onnx.proto.
#include "onnx/region_model.h"

#include <algorithm>
#include <random>

#include "base/evictable.h"
#include "onnx/message.h"
#include "onnx/random_nodes.h"
#include "onnx/read/decode.h"

namespace lw::onnx {
namespace {

// Before it, every initializer had to be an input too.
constexpr int64_t kOldestIrVersion = 4;

enum ModelField : uint8_t { kIrVersion = 1, kGraph = 7, kOpset = 8, kFunction = 25 };
enum GraphField : uint8_t {
  kGraphNode = 1,
  kGraphName = 2,
  kInitializer = 5,
  kGraphInput = 11,
  kGraphOutput = 12,
  kSparseInitializer = 15
};
enum NodeField : uint8_t { kNodeOutput = 2, kOpType = 4, kAttribute = 5 };
enum AttributeField : uint8_t { kAttributeName = 1, kInteger = 3, kAttributeTensor = 5, kKind = 20 };

std::string value_info(std::string_view name, const std::string& type) {
  return Message().add(1, name).add(2, type).bytes();
}

std::string encode_tensor(std::string_view name, const Tensor& tensor) {
  enum Field : uint8_t { kDims = 1, kDataType = 2, kName = 8, kRawData = 9 };
  Message message;
  for (const int64_t size : tensor.shape) message.add_integer(kDims, size);
  message.add_integer(kDataType, static_cast<int>(tensor.dtype)).add(kName, name);
  return message.add(kRawData, {static_cast<const char*>(tensor.data), tensor.bytes()}).bytes();
}

std::string encode_node(const Node& node) {
  if (!node.bytes.empty()) return std::string(node.bytes);
  Message value;
  value.add(kAttributeName, "value").add(kAttributeTensor, node.attributes[0].tensor->bytes);
  value.add_integer(kKind, static_cast<int>(AttributeKind::Tensor));
  return Message().add(kNodeOutput, node.outputs[0]).add(kOpType, "Constant").add(kAttribute, value.bytes()).take();
}

void hold_constant(const StoredTensor& stored, std::vector<Tensor>& held) {
  if (stored.tensor) held.push_back(resident(*stored.tensor));
  if (stored.packed) held.push_back(resident(stored.packed->codes));
}

void hold_constants(const Graph& graph, std::vector<Tensor>& held);

void hold_constants(const std::vector<Attribute>& attributes, std::vector<Tensor>& held) {
  for (const Attribute& attribute : attributes) {
    if (attribute.tensor) hold_constant(*attribute.tensor, held);
    for (const Graph& graph : attribute.graphs) hold_constants(graph, held);
  }
}

void hold_constants(const Graph& graph, std::vector<Tensor>& held) {
  for (const StoredTensor& stored : graph.initializers) hold_constant(stored, held);
  for (const Node& node : graph.nodes) hold_constants(node.attributes, held);
}

std::string encode_model(const Model& model, const std::string& graph) {
  const Outline outline = decode_outline({reinterpret_cast<const char*>(model.bytes.data()), model.bytes.size()});
  Message message;
  message.add_integer(kIrVersion, std::max(outline.ir_version, kOldestIrVersion)).add(kGraph, graph);
  for (const std::string_view opset : outline.opsets) message.add(kOpset, opset);
  for (const std::string_view function : outline.functions) message.add(kFunction, function);
  return message.take();
}

}  // namespace

std::string tensor_type(int element, const std::optional<std::vector<Dim>>& shape) {
  Message tensor;
  tensor.add_integer(1, element);
  if (shape) {
    Message dims;
    for (const Dim& dim : *shape) dims.add(1, dim.is_symbol ? "" : Message().add_integer(1, dim.number).bytes());
    tensor.add(2, dims.bytes());
  }
  return Message().add(1, tensor.bytes()).bytes();
}

std::string sequence_type(const std::string& element) {
  return Message().add(4, Message().add(1, element).bytes()).bytes();
}
std::string optional_type(const std::string& element) {
  return Message().add(9, Message().add(1, element).bytes()).bytes();
}

std::string map_type(int key, const std::string& value) {
  return Message().add(5, Message().add_integer(1, key).add(2, value).bytes()).bytes();
}

std::string encode_type(const TensorInfo& info) {  // NOLINT(misc-no-recursion)
  if (info.dtype == DType::Optional) return optional_type(encode_type(*info.element));
  if (is_container(info.dtype)) {
    // Nothing holds the items to the shapes that they declare.
    TensorInfo item = *info.element;
    item.has_shape = false;
    return info.dtype == DType::Map ? map_type(static_cast<int>(info.key_dtype), encode_type(item))
                                    : sequence_type(encode_type(item));
  }
  if (!info.has_shape) return tensor_type(static_cast<int>(info.dtype));
  std::vector<Dim> shape;
  for (const int64_t size : info.shape) shape.push_back({size, size < 0});
  return tensor_type(static_cast<int>(info.dtype), shape);
}

RegionModel encode_empty_sequence(DType element) {
  constexpr uint32_t kOpsetVersion = 2;
  constexpr int64_t kFirstOpsetWithSequences = 11;
  Message dtype;
  dtype.add(kAttributeName, "dtype").add_integer(kInteger, static_cast<int>(element));
  dtype.add_integer(kKind, static_cast<int>(AttributeKind::Int));
  Message graph;
  graph.add(kGraphNode,
            Message().add(kNodeOutput, "empty").add(kOpType, "SequenceEmpty").add(kAttribute, dtype.bytes()).bytes());
  graph.add(kGraphName, "empty").add(kGraphOutput, Message().add(1, "empty").bytes());
  Message model;
  model.add_integer(kIrVersion, kOldestIrVersion).add(kGraph, graph.bytes());
  model.add(kOpset, Message().add_integer(kOpsetVersion, kFirstOpsetWithSequences).bytes());
  return {model.bytes(), {{}, {{"empty"}}}};
}

RegionModel encode_region(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                          const Names& results) {
  RegionModel region;
  Message graph;
  graph.add(kGraphName, "region");
  for (const std::string_view name : block.free_names(nodes)) {
    const size_t position =
        region.sources.emplace_back(std::ranges::find(frontier.names, name) - frontier.names.begin());
    const ValueType& type = frontier.types.at(position);
    graph.add(kGraphInput, value_info(name, type.foreign.empty() ? tensor_type(static_cast<int>(type.dtype), type.shape)
                                                                 : type.foreign));
    region.signature.inputs.push_back({std::string(name)});
  }
  // Weights are initializers and not inputs, since ONNX Runtime packs only those for its kernels.
  NameSet added;
  for (const size_t node : nodes) {
    hold_constants(block[node].attributes, region.resident);
    graph.add(kGraphNode, encode_node(block[node]));
    for (const std::string_view name : block.reads(node)) {
      const StoredTensor* stored = block.initializer(name);
      if (stored == nullptr || !added.insert(name).second) continue;
      if (!stored->tensor) {
        hold_constant(*stored, region.resident);
        graph.add(stored->kind == "sparse" ? kSparseInitializer : kInitializer, stored->bytes);
      } else if (Evictable::of(*stored->tensor)) {
        // It is used as the file encodes it, and external data need not fit into the model's 2 GiB.
        region.weights.emplace_back(name, resident(*stored->tensor));
        graph.add(kInitializer, stored->bytes);
      } else {
        graph.add(kInitializer, encode_tensor(name, *stored->tensor));
      }
    }
  }
  for (const std::string_view name : results) {
    graph.add(kGraphOutput, Message().add(1, name).bytes());
    region.signature.outputs.push_back({std::string(name)});
  }
  for (const auto& [name, function] : model.document->functions) {
    hold_constants(function.body, region.resident);
    hold_constants(function.defaults, region.resident);
  }
  region.bytes = encode_model(model, graph.take());
  if (std::ranges::any_of(nodes, [&](size_t node) { return draws_numbers(block[node], *model.document); }))
    region.bytes = with_seeds(region.bytes, *model.document, std::random_device()());
  return region;
}

}  // namespace lw::onnx
