#include <algorithm>
#include <unordered_set>

#include "onnx/read/decode.h"
#include "onnx/read/extent.h"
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

DType element_type(int64_t code, const std::string& subject) {
  const std::optional<DType> dtype = any_dtype_from_code(code);
  if (dtype && !is_container(*dtype)) return *dtype;
  fail(ErrorKind::Unsupported, "{} holds {} elements, which are not supported", subject, name_of_foreign_type(code));
}

TensorInfo decode_tensor_type(std::string_view message, const std::string& subject) {
  enum Field : uint8_t { kElementType = 1, kShape = 2, kDimension = 1 };
  TensorInfo info{.dtype = element_type(integer_field(message, kElementType), subject)};
  const std::optional<std::string_view> shape = find_field(message, kShape);
  info.has_shape = shape.has_value();
  for (Fields dimensions(shape.value_or("")); dimensions.next();) {
    if (dimensions.number() == kDimension) add_dimension(dimensions.bytes(), info);
  }
  return info;
}

TensorInfo decode_nested_type(std::string_view message, const std::string& subject,
                              int depth) {  // NOLINT(misc-no-recursion)
  enum Field : uint8_t { kTensor = 1, kSequence = 4, kMap = 5, kOptional = 9, kElement = 1, kKey = 1, kMapValue = 2 };
  if (depth > kMaxNesting)
    fail(ErrorKind::InvalidModel, "the type of {} is nested more than {} deep", subject, kMaxNesting);
  if (const auto tensor = find_field(message, kTensor)) return decode_tensor_type(*tensor, subject);
  for (const auto& [field, kind] :
       {std::pair(kSequence, DType::Sequence), {kMap, DType::Map}, {kOptional, DType::Optional}}) {
    const std::optional<std::string_view> container = find_field(message, field);
    if (!container) continue;
    const std::string_view element = find_field(*container, kind == DType::Map ? kMapValue : kElement).value_or("");
    TensorInfo info{.dtype = kind,
                    .element = std::make_shared<TensorInfo>(decode_nested_type(element, subject, depth + 1))};
    if (kind == DType::Map) info.key_dtype = element_type(integer_field(*container, kKey), subject);
    return info;
  }
  fail(ErrorKind::Unsupported, "{} {}", subject,
       message.empty() ? "declares no type" : "is sparse or opaque, which is not supported");
}

TensorInfo decode_value_info(std::string_view message, std::string_view role) {
  const std::string_view name = find_field(message, kValueName).value_or("");
  TensorInfo info = decode_type(find_field(message, kType).value_or(""), text("{} {}", role, quote(name)));
  info.name = name;
  return info;
}

bool declares_type(std::string_view value_info) {
  enum Field : uint8_t { kTensor = 1, kElementType = 1 };
  const std::string_view type = find_field(value_info, kType).value_or("");
  const std::optional<std::string_view> tensor = find_field(type, kTensor);
  return tensor ? integer_field(*tensor, kElementType) != 0 : !type.empty();
}

enum PortField : uint8_t { kGraphInputs = 11, kGraphOutputs = 12 };

std::unordered_map<std::string_view, TensorInfo> declarations(const Graph& graph,
                                                              std::optional<std::string_view> only) {
  constexpr uint32_t kValueInfo = 13;
  std::unordered_map<std::string_view, TensorInfo> types;
  try {
    for (Fields fields(graph.bytes); fields.next() && (!only || types.empty());) {
      if (fields.number() < kGraphInputs || fields.number() > kValueInfo) continue;
      const std::string_view info = fields.bytes();
      const std::string_view name = find_field(info, kValueName).value_or("");
      if (only.value_or(name) == name && declares_type(info)) types.emplace(name, decode_value_info(info, "tensor"));
    }
  } catch (const Error&) {                 // NOLINT(bugprone-empty-catch): these declarations are only hints
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  return types;
}

}  // namespace

TensorInfo decode_type(std::string_view message, const std::string& subject) {
  return decode_nested_type(message, subject, 0);
}

std::unordered_map<std::string_view, TensorInfo> declared_types(const Graph& graph) {
  return declarations(graph, std::nullopt);
}

std::optional<TensorInfo> declared_type(const Graph& graph, std::string_view name) {
  auto found = declarations(graph, name);
  return found.empty() ? std::nullopt : std::optional(std::move(found.begin()->second));
}

Signature decode_signature(const Graph& graph, int64_t ir_version, std::vector<size_t>& untyped_outputs) {
  const std::unordered_set<std::string_view> fed(graph.inputs.begin(), graph.inputs.end());
  // Before version 4, every initializer had to be listed as an input, and none could be fed.
  std::unordered_set<std::string_view> defaults;
  for (const StoredTensor& stored : graph.initializers) {
    if (ir_version >= 4 && stored.tensor) defaults.insert(stored.name);
  }
  Signature signature;
  for (Fields fields(graph.bytes); fields.next();) {
    if (fields.number() != kGraphInputs && fields.number() != kGraphOutputs) continue;
    const bool is_input = fields.number() == kGraphInputs;
    const std::string_view info = fields.bytes();
    const std::string_view name = find_field(info, kValueName).value_or("");
    if (is_input) {
      if (defaults.erase(name) > 0 && declares_type(info))
        signature.initializers.push_back(decode_value_info(info, "input"));
      if (!fed.contains(name)) continue;
      const std::optional<TensorInfo> elsewhere = declares_type(info) ? std::nullopt : declared_type(graph, name);
      signature.inputs.push_back(elsewhere ? *elsewhere : decode_value_info(info, "input"));
    } else if (declares_type(info)) {
      signature.outputs.push_back(decode_value_info(info, "output"));
    } else {
      untyped_outputs.push_back(signature.outputs.size());
      signature.outputs.push_back({std::string(name)});
    }
  }
  // An output's declared sizes are not used, and exporters leave nonsense in them.
  for (const TensorInfo& input : signature.inputs) {
    if (!can_be_counted(input.shape))
      fail(ErrorKind::InvalidModel, "input {} is {}, which has too many elements", quote(input.name),
           format_type(input));
  }
  return signature;
}

}  // namespace lw::onnx
