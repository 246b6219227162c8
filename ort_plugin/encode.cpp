#include "ort_plugin/encode.h"

#include <algorithm>
#include <map>
#include <protozero/pbf_writer.hpp>

namespace lw::plugin {
namespace {

using protozero::pbf_writer;

// From onnx.proto.
enum ModelField : uint8_t { kIrVersion = 1, kGraph = 7, kOpset = 8 };
enum GraphField : uint8_t { kNode = 1, kGraphName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13 };

// A model's own bytes cannot pass 4 GiB.
constexpr size_t kMostInlineBytes = size_t{3} << 30U;

// For small messages, which may be empty: a nested pbf_writer drops those.
template <typename Write>
std::string message(const Write& write) {
  std::string bytes;
  pbf_writer writer(bytes);
  write(writer);
  return bytes;
}

std::string encode_shape(const Ort::ConstTensorTypeAndShapeInfo& type, Declared declared) {
  enum Field : uint8_t { kDimension = 1, kSize = 1, kName = 2 };
  const std::vector<int64_t> sizes = type.GetShape();
  const std::vector<const char*> names = type.GetSymbolicDimensions();
  return message([&](pbf_writer& shape) {
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      shape.add_message(kDimension, message([&](pbf_writer& dimension) {
                          if (sizes[axis] < 0 && names[axis] != nullptr) dimension.add_string(kName, names[axis]);
                          if (sizes[axis] >= 0 && declared == Declared::Sizes) dimension.add_int64(kSize, sizes[axis]);
                        }));
    }
  });
}

void write_value(pbf_writer& graph, GraphField field, const Ort::ConstValueInfo& value, Declared declared) {
  enum Field : uint8_t { kName = 1, kType = 2, kTensorType = 1, kElementType = 1, kShape = 2 };
  pbf_writer info(graph, field);
  info.add_string(kName, value.GetName());
  pbf_writer type(info, kType);
  pbf_writer tensor(type, kTensorType);
  const Ort::ConstTensorTypeAndShapeInfo known = value.TypeInfo().GetTensorTypeAndShapeInfo();
  tensor.add_int32(kElementType, known.GetElementType());
  // ONNX Runtime takes any shape for a scalar, so that promises no more than no shape does.
  if (declared != Declared::Type && known.GetDimensionsCount() > 0)
    tensor.add_message(kShape, encode_shape(known, declared));
}

enum TensorField : uint8_t { kDims = 1, kDataType, kTensorName = 8, kRawData, kExternalData = 13, kDataLocation };

void write_layout(pbf_writer& tensor, const auto& type) {
  for (const int64_t size : type.GetShape()) tensor.add_int64(kDims, size);
  tensor.add_int32(kDataType, type.GetElementType());
}

void write_tensor(pbf_writer& tensor, const Ort::ConstValue& value) {
  write_layout(tensor, value.GetTensorTypeAndShapeInfo());
  const size_t bytes = value.GetTensorSizeInBytes();
  tensor.add_bytes(kRawData, bytes == 0 ? "" : static_cast<const char*>(value.GetTensorRawData()), bytes);
}

void write_attribute(pbf_writer& node, const Ort::ConstOpAttr& attribute) {
  enum Field : uint8_t { kAttribute = 5, kName = 1, kFloat, kInt, kString, kTensor, kFloats = 7, kInts, kStrings };
  const OrtOpAttrType type = attribute.GetType();
  if (type == ORT_OP_ATTR_GRAPH) return;
  pbf_writer writer(node, kAttribute);
  writer.add_string(kName, attribute.GetName());
  // ONNX's number for a type is that of its field, less one.
  const auto write = [&]<typename T>(Field field, bool is_list, void (pbf_writer::*add)(uint32_t, T)) {
    std::vector<std::remove_cvref_t<T>> items(1);
    check(is_list ? attribute.GetValueArray(items) : attribute.GetValue(items[0]));
    for (const auto& item : items) (writer.*add)(field, item);
    return field;
  };
  void (pbf_writer::*const add_string)(uint32_t, const std::string&) = &pbf_writer::add_string;
  Field field = kTensor;
  switch (type) {
    case ORT_OP_ATTR_FLOAT: field = write(kFloat, false, &pbf_writer::add_float); break;
    case ORT_OP_ATTR_FLOATS: field = write(kFloats, true, &pbf_writer::add_float); break;
    case ORT_OP_ATTR_INT: field = write(kInt, false, &pbf_writer::add_int64); break;
    case ORT_OP_ATTR_INTS: field = write(kInts, true, &pbf_writer::add_int64); break;
    case ORT_OP_ATTR_STRING: field = write(kString, false, add_string); break;
    case ORT_OP_ATTR_STRINGS: field = write(kStrings, true, add_string); break;
    default: {
      Ort::Value value{nullptr};
      check(attribute.GetTensorAttributeAsOrtValue(value));
      pbf_writer tensor(writer, kTensor);
      write_tensor(tensor, value.GetConst());
    }
  }
  constexpr uint32_t kType = 20;
  writer.add_int32(kType, field - 1);
}

Ort::ConstValue contents_of(const Ort::ConstValueInfo& constant) {
  Ort::ConstValue value{nullptr};
  check(constant.GetInitializer(value));
  return value;
}

// NOLINTBEGIN(misc-no-recursion): graphs nest.
size_t weight_bytes(const Values& values, const Nodes& nodes) {
  size_t bytes = 0;
  for (const Ort::ConstValueInfo& value : values) {
    if (value.IsConstantInitializer()) bytes += contents_of(value).GetTensorSizeInBytes();
  }
  for (const Ort::ConstNode& node : nodes) {
    for (const auto& [name, body] : node.GetSubgraphs()) bytes += weight_bytes(body.GetInitializers(), body.GetNodes());
  }
  return bytes;
}

class GraphWriter {
 public:
  // Without a data file, weights are inside the model.
  explicit GraphWriter(DataFile* data) : data_(data) {}

  void write_constant(pbf_writer& graph, const Ort::ConstValueInfo& constant) const {
    pbf_writer tensor(graph, kInitializer);
    tensor.add_string(kTensorName, constant.GetName());
    const Ort::ConstValue value = contents_of(constant);
    const size_t bytes = value.GetTensorSizeInBytes();
    if (data_ == nullptr || bytes == 0) return write_tensor(tensor, value);
    write_layout(tensor, value.GetTensorTypeAndShapeInfo());
    tensor.add_int32(kDataLocation, 1);
    const uint64_t offset = data_->append(value.GetTensorRawData(), bytes);
    for (const auto& [key, words] : {std::pair("location", data_->name()), {"offset", std::to_string(offset)}}) {
      pbf_writer entry(tensor, kExternalData);
      entry.add_string(1, key);
      entry.add_string(2, words);
    }
  }

  void write_node(pbf_writer& graph, const Ort::ConstNode& node) const {
    enum Field : uint8_t { kReads = 1, kMakes, kName, kOperator, kAttribute, kDomain = 7 };
    pbf_writer writer(graph, kNode);
    for (const auto& [field, values] : {std::pair(kReads, node.GetInputs()), {kMakes, node.GetOutputs()}}) {
      for (const Ort::ConstValueInfo& value : values) writer.add_string(field, value == nullptr ? "" : value.GetName());
    }
    writer.add_string(kName, node.GetName());
    writer.add_string(kOperator, node.GetOperatorType());
    writer.add_string(kDomain, node.GetDomain());
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) write_attribute(writer, attribute);
    for (const auto& [name, body] : node.GetSubgraphs()) {
      enum AttributeField : uint8_t { kAttributeName = 1, kBody = 6, kType = 20 };
      pbf_writer attribute(writer, kAttribute);
      attribute.add_string(kAttributeName, name);
      attribute.add_int32(kType, kBody - 1);
      pbf_writer inner(attribute, kBody);
      write_body(inner, body);
    }
  }

 private:
  void write_body(pbf_writer& graph, const Ort::ConstGraph& body) const {
    graph.add_string(kGraphName, "body");
    for (const Ort::ConstNode& node : body.GetNodes()) write_node(graph, node);
    Values constants = body.GetInitializers();
    std::ranges::sort(constants, {}, &Ort::ConstValueInfo::GetName);
    for (const Ort::ConstValueInfo& constant : constants) write_constant(graph, constant);
    for (const Ort::ConstValueInfo& value : body.GetInputs()) write_value(graph, kInput, value, Declared::Sizes);
    for (const Ort::ConstValueInfo& value : body.GetOutputs()) write_value(graph, kOutput, value, Declared::Sizes);
  }

  DataFile* data_;
};
// NOLINTEND(misc-no-recursion)

void write_versions(pbf_writer& model, const Ort::ConstGraph& graph) {
  // Before that, initializers had to be inputs too.
  constexpr int64_t kOldestIr = 4;
  model.add_int64(kIrVersion, std::max(graph.GetOnnxIRVersion(), kOldestIr));
  std::map<std::string, int64_t> versions;
  for (const auto& [domain, version] : graph.GetOperatorSets()) versions[domain] = version;
  for (const auto& [domain, version] : versions) {
    pbf_writer opset(model, kOpset);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
}

}  // namespace

EncodedModel encode_model(const Ort::ConstGraph& graph, const Nodes& nodes, const Values& outputs,
                          const std::function<Declared(const std::string& name)>& declared, bool declares_all) {
  const Values read = free_values(nodes);
  const size_t weights = weight_bytes(read, nodes);
  EncodedModel encoded;
  if (weights > kMostInlineBytes) {
    encoded.data = std::make_unique<DataFile>();
    encoded.data_folder = encoded.data->folder();
  } else {
    constexpr size_t kBytesOfANode = 1024;
    encoded.bytes.reserve(weights + nodes.size() * kBytesOfANode);
  }
  const GraphWriter writer(encoded.data.get());
  pbf_writer model(encoded.bytes);
  write_versions(model, graph);
  {
    pbf_writer body(model, kGraph);
    body.add_string(kGraphName, "part");
    for (const Ort::ConstNode& node : nodes) {
      writer.write_node(body, node);
      for (const Ort::ConstValueInfo& value : declares_all ? values_made_by(node) : Values())
        write_value(body, kValueInfo, value, declared(value.GetName()));
    }
    for (const Ort::ConstValueInfo& value : read) {
      if (value.IsConstantInitializer()) {
        writer.write_constant(body, value);
      } else {
        write_value(body, kInput, value, declared(value.GetName()));
      }
    }
    for (const Ort::ConstValueInfo& value : outputs) write_value(body, kOutput, value, Declared::Type);
  }
  return encoded;
}

}  // namespace lw::plugin
