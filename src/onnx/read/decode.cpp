// The field numbers are those of onnx.proto.
#include "onnx/read/decode.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/read/extent.h"
#include "onnx/read/sparse.h"
#include "onnx/read/wire.h"
#include "onnx/refusals.h"

namespace lw::onnx {
namespace {

void add_opset(std::string_view message, Opsets& opsets) {
  enum Field : uint8_t { kDomain = 1, kVersion = 2 };
  std::string_view domain;
  int64_t version = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == kDomain) domain = fields.bytes();
    if (fields.number() == kVersion) version = fields.integer();
  }
  opsets[canonical_domain(domain)] = version;
}

std::string_view name_of_value_info(std::string_view message) { return find_field(message, 1).value_or(""); }

Graph decode_graph(std::string_view message, Storage& storage, int depth);

Attribute decode_attribute(std::string_view message, Storage& storage, int depth) {
  enum Field : uint8_t {
    kName = 1,
    kFloat = 2,
    kInt = 3,
    kString = 4,
    kTensor = 5,
    kGraph = 6,
    kFloats = 7,
    kInts = 8,
    kStrings = 9,
    kGraphs = 11,
    kType = 20,
    kReference = 21,
    kSparseTensor = 22,
  };
  Attribute attribute;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kName: attribute.name = fields.bytes(); break;
      case kFloat:
      case kFloats: fields.append_to(attribute.floats); break;
      case kInt:
      case kInts: fields.append_to(attribute.ints); break;
      case kString: attribute.string = fields.bytes(); break;
      case kStrings: attribute.strings.push_back(fields.bytes()); break;
      case kTensor: attribute.tensor = std::make_shared<StoredTensor>(storage.decode_tensor(fields.bytes())); break;
      case kSparseTensor:
        attribute.tensor = std::make_shared<StoredTensor>(decode_sparse_tensor(fields.bytes(), storage));
        break;
      case kGraph:
      case kGraphs: attribute.graphs.push_back(decode_graph(fields.bytes(), storage, depth + 1)); break;
      case kReference: attribute.reference = fields.bytes(); break;
      case kType: {
        const int64_t type = fields.integer();
        const bool is_known = type > 0 && type <= static_cast<int64_t>(AttributeKind::Strings);
        attribute.kind = is_known ? static_cast<AttributeKind>(type) : AttributeKind::Other;
        break;
      }
      default: break;
    }
  }
  if (attribute.name == "sparse_value" && attribute.tensor) {
    attribute.name = "value";
    attribute.kind = AttributeKind::Tensor;
  }
  // A proto3 writer leaves a zero out.
  if (attribute.kind == AttributeKind::Int) attribute.ints.resize(1);
  if (attribute.kind == AttributeKind::Float) attribute.floats.resize(1);
  const bool lacks_value = (attribute.kind == AttributeKind::Tensor && !attribute.tensor) ||
                           (attribute.kind == AttributeKind::Graph && attribute.graphs.empty());
  if (lacks_value && attribute.reference.empty()) {
    fail(ErrorKind::InvalidModel, "the attribute {} has no value", quote(attribute.name));
  }
  return attribute;
}

Node decode_node(std::string_view message, Storage& storage, int depth) {
  enum Field : uint8_t { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7, kOverload = 8 };
  Node node{.bytes = message};
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kInput: node.inputs.push_back(fields.bytes()); break;
      case kOutput: node.outputs.push_back(fields.bytes()); break;
      case kName: node.name = fields.bytes(); break;
      case kOpType: node.op_type = fields.bytes(); break;
      case kAttribute: node.attributes.push_back(decode_attribute(fields.bytes(), storage, depth)); break;
      case kDomain: node.domain = canonical_domain(fields.bytes()); break;
      case kOverload: node.overload = fields.bytes(); break;
      default: break;
    }
  }
  if (node.op_type.empty()) fail(ErrorKind::InvalidModel, "the node {} names no operator", quote(node.name));
  return node;
}

// As in ONNX Runtime, a constant that is defined again takes the later value, and nodes come after initializers.
// An input that is also a constant need not be fed.
void settle_constants(Graph& graph) {
  std::unordered_set<std::string_view> later;
  const auto keep_latest = [&](auto& items, const auto& name_of_constant) {
    std::ranges::reverse(items);
    std::erase_if(items, [&](const auto& item) {
      const std::string_view name = name_of_constant(item);
      return !name.empty() && !later.insert(name).second;
    });
    std::ranges::reverse(items);
  };
  keep_latest(graph.nodes, [](const Node& node) {
    return is_standard(node, "Constant") && node.outputs.size() == 1 ? node.outputs[0] : std::string_view();
  });
  keep_latest(graph.initializers, [](const StoredTensor& stored) { return stored.name; });
  std::erase_if(graph.initializers, [](const StoredTensor& stored) { return stored.name.empty(); });
  std::erase_if(graph.inputs, [&](std::string_view name) { return later.contains(name); });
}

// Only ONNX Runtime can make a value of a type that the engine lacks, and for that it needs a node.
void give_foreign_outputs_by_nodes(Graph& graph) {
  const auto is_given_as_it_is = [&](const StoredTensor& stored) {
    return !stored.tensor && stored.kind != "sparse" && std::ranges::count(graph.outputs, stored.name) > 0;
  };
  for (const StoredTensor& stored : graph.initializers) {
    if (!is_given_as_it_is(stored)) continue;
    const Attribute value{
        .name = "value", .kind = AttributeKind::Tensor, .tensor = std::make_shared<StoredTensor>(stored)};
    graph.nodes.push_back({.op_type = "Constant", .outputs = {stored.name}, .attributes = {value}});
  }
  std::erase_if(graph.initializers, is_given_as_it_is);
}

Graph decode_graph(std::string_view message, Storage& storage, int depth) {
  enum Field : uint8_t { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12, kSparseInitializer = 15 };
  if (depth > kMaxNesting) fail(ErrorKind::InvalidModel, "subgraphs are nested more than {} deep", kMaxNesting);
  Graph graph{.bytes = message};
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kNode: graph.nodes.push_back(decode_node(fields.bytes(), storage, depth)); break;
      case kInitializer: graph.initializers.push_back(storage.decode_tensor(fields.bytes())); break;
      case kSparseInitializer: graph.initializers.push_back(decode_sparse_tensor(fields.bytes(), storage)); break;
      case kInput: graph.inputs.push_back(name_of_value_info(fields.bytes())); break;
      case kOutput: graph.outputs.push_back(name_of_value_info(fields.bytes())); break;
      default: break;
    }
    check_node_count(graph.nodes.size());
  }
  settle_constants(graph);
  give_foreign_outputs_by_nodes(graph);
  link(graph);
  return graph;
}

std::pair<FunctionName, Function> decode_function(std::string_view message, Storage& storage) {
  enum Field : uint8_t {
    kName = 1,
    kInput = 4,
    kOutput = 5,
    kNode = 7,
    kOpset = 9,
    kDomain = 10,
    kDefault = 11,
    kOverload = 13,
  };
  FunctionName full_name;
  auto& [domain, name, overload] = full_name;
  Function function{.bytes = message};
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kName: name = fields.bytes(); break;
      case kInput: function.body.inputs.push_back(fields.bytes()); break;
      case kOutput: function.body.outputs.push_back(fields.bytes()); break;
      case kNode: function.body.nodes.push_back(decode_node(fields.bytes(), storage, 0)); break;
      case kOpset: add_opset(fields.bytes(), function.opsets); break;
      case kDomain: domain = canonical_domain(fields.bytes()); break;
      case kDefault: function.defaults.push_back(decode_attribute(fields.bytes(), storage, 0)); break;
      case kOverload: overload = fields.bytes(); break;
      default: break;
    }
    check_node_count(function.body.nodes.size());
  }
  link(function.body);
  check_closed(function.body);
  return {full_name, std::move(function)};
}

}  // namespace

Outline decode_outline(std::string_view message) {
  enum Field : uint8_t { kIrVersion = 1, kGraph = 7, kOpset = 8, kFunction = 25 };
  Outline outline;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kIrVersion: outline.ir_version = fields.integer(); break;
      case kGraph: outline.graph = fields.bytes(); break;
      case kOpset: outline.opsets.push_back(fields.bytes()); break;
      case kFunction: outline.functions.push_back(fields.bytes()); break;
      default: break;
    }
  }
  return outline;
}

Document decode_document(const Outline& outline, Storage& storage) {
  Document document;
  for (const std::string_view opset : outline.opsets) add_opset(opset, document.opsets);
  document.graph = decode_graph(outline.graph.value_or(""), storage, 0);
  check_closed(document.graph);
  if (document.graph.outputs.empty()) fail(ErrorKind::InvalidModel, "the graph has no outputs");
  for (const std::string_view function : outline.functions) {
    auto [name, decoded] = decode_function(function, storage);
    document.functions.insert_or_assign(name, std::move(decoded));
  }
  return document;
}

}  // namespace lw::onnx
