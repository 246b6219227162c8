#include <algorithm>
#include <unordered_set>

#include "onnx/read/decode.h"
#include "onnx/read/wire.h"

namespace lw::onnx {
namespace {

enum ValueInfoField : uint8_t { kValueName = 1, kType = 2 };

void add_dimension(std::string_view message, TensorInfo& info) {
  enum Field : uint8_t { kValue = 1, kParam = 2 };
  int64_t size = -1;
  std::string_view name;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == kValue) size = std::max<int64_t>(fields.integer(), -1);
    if (fields.number() == kParam) name = fields.bytes();
  }
  info.shape.push_back(size);
  info.dim_names.emplace_back(size < 0 ? name : "");
}

TensorInfo decode_value_info(std::string_view message, std::string_view role) {
  enum Field : uint8_t { kTensorType = 1, kElementType = 1, kShape = 2, kDimension = 1 };
  TensorInfo info;
  info.name = find_field(message, kValueName).value_or("");
  const std::string_view type = find_field(message, kType).value_or("");
  const std::optional<std::string_view> tensor_type = find_field(type, kTensorType);
  if (!tensor_type) {
    fail(ErrorKind::Unsupported, "{} {} {}, and only plain tensors are supported", role, quote(info.name),
         type.empty() ? "declares no type" : "is a sequence, a map, an optional or a sparse tensor");
  }
  int64_t code = 0;
  for (Fields fields(*tensor_type); fields.next();) {
    if (fields.number() == kElementType) code = fields.integer();
    if (fields.number() != kShape) continue;
    info.has_shape = true;
    for (Fields dimensions(fields.bytes()); dimensions.next();) {
      if (dimensions.number() == kDimension) add_dimension(dimensions.bytes(), info);
    }
  }
  const std::optional<DType> dtype = dtype_from_code(code);
  if (!dtype) {
    fail(ErrorKind::Unsupported, "{} {} holds {} elements, which are not supported", role, quote(info.name),
         name_of_foreign_type(code));
  }
  info.dtype = *dtype;
  if (info.shape.size() > kMaxRank) {
    fail(ErrorKind::InvalidModel, "{} {} has rank {}, and the limit is {}", role, quote(info.name), info.shape.size(),
         kMaxRank);
  }
  return info;
}

}  // namespace

Signature decode_signature(std::string_view message, const Graph& graph) {
  enum Field : uint8_t { kInput = 11, kOutput = 12 };
  const std::unordered_set<std::string_view> fed(graph.inputs.begin(), graph.inputs.end());
  Signature signature;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == kOutput) signature.outputs.push_back(decode_value_info(fields.bytes(), "output"));
    if (fields.number() != kInput) continue;
    const std::string_view input = fields.bytes();
    if (fed.contains(find_field(input, kValueName).value_or(""))) {
      signature.inputs.push_back(decode_value_info(input, "input"));
    }
  }
  return signature;
}

}  // namespace lw::onnx
