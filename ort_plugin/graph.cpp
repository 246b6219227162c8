#include "ort_plugin/graph.h"

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "base/dtype.h"

namespace lw::plugin {
namespace {

Values without_gaps(Values values) {
  std::erase_if(values, [](const OrtValueInfo* value) { return value == nullptr; });
  return values;
}

bool has_usable_type(const Ort::ConstValueInfo& value) {
  // ONNX Runtime numbers later types in an order of its own.
  constexpr int kLastSharedType = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4;
  const ONNXTensorElementDataType type = element_type(value);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED || type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return false;
  return value.IsConstantInitializer() ? type <= kLastSharedType : dtype_from_code(type).has_value();
}

bool is_encodable_attribute(const Ort::ConstOpAttr& attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &type)).IsOK()) return false;
  if (type != ORT_OP_ATTR_TENSOR) return type != ORT_OP_ATTR_UNDEFINED;
  Ort::Value tensor{nullptr};
  return attribute.GetTensorAttributeAsOrtValue(tensor).IsOK() &&
         dtype_from_code(tensor.GetTensorTypeAndShapeInfo().GetElementType());
}

bool is_encodable_body(const Ort::AttrNameSubgraph& attribute) {  // NOLINT(misc-no-recursion)
  const Ort::ConstGraph& body = attribute.sub_graph;
  return std::ranges::all_of(body.GetInputs(), has_usable_type) &&
         std::ranges::all_of(body.GetOutputs(), has_usable_type) && std::ranges::all_of(body.GetNodes(), is_encodable);
}

}  // namespace

Values values_read_by(const Ort::ConstNode& node) {
  Values values = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(values));
  return without_gaps(std::move(values));
}

Values values_made_by(const Ort::ConstNode& node) { return without_gaps(node.GetOutputs()); }

Values free_values(const Nodes& nodes) {
  std::unordered_set<std::string> seen;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& value : values_made_by(node)) seen.insert(value.GetName());
  }
  Values values;
  for (const Ort::ConstNode& node : nodes) {
    std::ranges::copy_if(values_read_by(node), std::back_inserter(values),
                         [&](const Ort::ConstValueInfo& value) { return seen.insert(value.GetName()).second; });
  }
  return values;
}

ONNXTensorElementDataType element_type(const Ort::ConstValueInfo& value) {
  const OrtTypeInfo* info = nullptr;
  const bool is_typed = Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &info)).IsOK() && info != nullptr;
  const Ort::ConstTypeInfo type{info};
  return is_typed && type.GetONNXType() == ONNX_TYPE_TENSOR ? type.GetTensorTypeAndShapeInfo().GetElementType()
                                                            : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

bool is_encodable(const Ort::ConstNode& node) {  // NOLINT(misc-no-recursion)
  // A node that has a provider is another's, or was fused earlier.
  return node.GetEpName().empty() && std::ranges::all_of(values_read_by(node), has_usable_type) &&
         std::ranges::all_of(values_made_by(node), has_usable_type) &&
         std::ranges::all_of(node.GetAttributes(), is_encodable_attribute) &&
         std::ranges::all_of(node.GetSubgraphs(), is_encodable_body);
}

std::string model_name(const Ort::ConstGraph& graph) {
  const std::filesystem::path path = graph.GetModelPath();
  return path.empty() ? text("{} (in memory)", printable(graph.GetName())) : printable(path.filename().string());
}

}  // namespace lw::plugin
