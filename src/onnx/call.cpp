#include "onnx/call.h"

#include <algorithm>

#include "onnx/float_sizes.h"

namespace lw::onnx {

Call::Call(const Node& node, int64_t opset, std::vector<std::optional<ir::Value>> inputs, Attributes attributes,
           const ir::Builder& builder, std::function<bool(const ir::Expr&)> decide)
    : node_(node),
      opset_(opset),
      builder_(builder),
      decide_(std::move(decide)),
      inputs_(std::move(inputs)),
      unread_inputs_(inputs_),
      attributes_(std::move(attributes)),
      unread_attributes_(attributes_),
      outputs_(node.outputs.size()) {}

ir::Value Call::input(size_t position) {
  if (!has_input(position)) fail(ErrorKind::InvalidModel, "input {} is missing", position);
  unread_inputs_[position].reset();
  return *inputs_[position];
}

std::optional<ir::Value> Call::optional_input(size_t position) {
  return has_input(position) ? std::optional(input(position)) : std::nullopt;
}

std::vector<ir::Value> Call::all_inputs() {
  std::vector<ir::Value> values{input(0)};
  for (size_t position = 1; position < inputs_.size(); ++position) values.push_back(input(position));
  return values;
}

void Call::refuse_unknown(size_t position, std::string_view role, std::string_view needed) const {
  throw UnknownContents(
      text("its {} must be {}, but {} is computed when the model runs", role, needed, quote(node_.inputs[position])),
      position);
}

ir::Dims Call::sizes_input(size_t position, std::string_view role) {
  const ir::Value value = input(position);
  if (ir::product(builder_.shape(value)) == 0) return {};
  const auto known = is_float(builder_.dtype(value)) ? whole_numbers(builder_, value) : builder_.known_integers(value);
  if (!known) refuse_unknown(position, role, "fixed by constants and the shapes of the inputs");
  return *known;
}

std::vector<int64_t> Call::integers_input(size_t position, std::string_view role) {
  const auto fixed = ir::constant_shape(sizes_input(position, role));
  if (!fixed) refuse_unknown(position, role, "constant");
  return *fixed;
}

std::vector<double> Call::reals_input(size_t position, std::string_view role) {
  const ir::Value value = input(position);
  if (ir::product(builder_.shape(value)) == 0) return {};
  const std::optional<Tensor> known = builder_.known_tensor(value);
  if (!known) refuse_unknown(position, role, "constant");
  return to_doubles(*known);
}

int64_t Call::integer_input(size_t position, std::string_view role) {
  const std::vector<int64_t> values = integers_input(position, role);
  if (values.size() != 1) fail(ErrorKind::InvalidModel, "its {} has {} elements, not one", role, values.size());
  return values.front();
}

std::optional<ir::Dims> Call::moved_sizes(std::string_view name, size_t position, int64_t moved_in) {
  if (opset_ < moved_in) return has(name) ? std::optional(ir::to_dims(integers(name))) : std::nullopt;
  return has_input(position) ? std::optional(sizes_input(position, name)) : std::nullopt;
}

std::optional<std::vector<int64_t>> Call::moved_integers(std::string_view name, size_t position, int64_t moved_in) {
  if (opset_ < moved_in) return has(name) ? std::optional(integers(name)) : std::nullopt;
  return has_input(position) ? std::optional(integers_input(position, name)) : std::nullopt;
}

const Attribute& Call::attribute(std::string_view name, AttributeKind kind) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) fail(ErrorKind::InvalidModel, "the attribute {} is missing", quote(name));
  if (found->second->kind != kind) fail(ErrorKind::InvalidModel, "the attribute {} has the wrong type", quote(name));
  unread_attributes_.erase(name);
  return *found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : attribute(name, AttributeKind::Int).ints.front();
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  return fallback && !has(name) ? *fallback : attribute(name, AttributeKind::Float).floats.front();
}

std::vector<int64_t> Call::integers(std::string_view name, std::optional<std::vector<int64_t>> fallback) {
  if (fallback && !has(name)) return std::move(*fallback);
  return attribute(name, AttributeKind::Ints).ints;
}

std::vector<float> Call::reals(std::string_view name) { return attribute(name, AttributeKind::Floats).floats; }

std::string_view Call::string(std::string_view name) { return attribute(name, AttributeKind::String).string; }

std::vector<std::string_view> Call::strings(std::string_view name) {
  return attribute(name, AttributeKind::Strings).strings;
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> supported) {
  const std::string_view value = has(name) ? string(name) : *supported.begin();
  if (std::find(supported.begin(), supported.end(), value) == supported.end()) {
    fail(ErrorKind::Unsupported, "{} = {} is not supported, only {}", name, quote(value), join(supported));
  }
  return value;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) {
  if (fallback && !has(name)) return *fallback;
  const int64_t code = integer(name);
  const std::optional<DType> type = dtype_from_code(code);
  if (!type) fail(ErrorKind::Unsupported, "{} tensors are not supported", name_of_foreign_type(code));
  return *type;
}

Tensor Call::tensor(std::string_view name) {
  const StoredTensor& stored = *attribute(name, AttributeKind::Tensor).tensor;
  if (!stored.tensor) fail(ErrorKind::Unsupported, "{} tensors are not supported", stored.kind);
  return *stored.tensor;
}

const Graph& Call::graph(std::string_view name) { return attribute(name, AttributeKind::Graph).graphs.front(); }

void Call::set_output(size_t position, ir::Value value) {
  if (position < outputs_.size()) outputs_[position] = value;
}

void Call::check_all_read() const {
  if (!unread_attributes_.empty()) {
    fail(ErrorKind::Unsupported, "the attribute {} is not supported", quote(unread_attributes_.begin()->first));
  }
  for (size_t position = 0; position < unread_inputs_.size(); ++position) {
    if (unread_inputs_[position]) fail(ErrorKind::Unsupported, "input {} is not supported", position);
  }
}

}  // namespace lw::onnx
