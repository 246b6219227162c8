#include "model/request_binder.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/values.h"

namespace lw {
namespace {

using Positions = std::unordered_map<std::string_view, size_t>;

Positions index_by_name(const std::vector<TensorInfo>& declared) {
  Positions positions;
  for (size_t i = 0; i < declared.size(); ++i) positions.emplace(declared[i].name, i);
  return positions;
}

std::vector<TensorInfo> with_initializers(const Signature& signature) {
  std::vector<TensorInfo> inputs = signature.inputs;
  inputs.insert(inputs.end(), signature.initializers.begin(), signature.initializers.end());
  return inputs;
}

uintptr_t address_of(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); }

[[noreturn]] void refuse_name(std::string_view role, std::string_view name, const std::vector<TensorInfo>& declared) {
  constexpr size_t kMostListed = 8;
  if (declared.empty()) fail(ErrorKind::InvalidInput, "unknown {0} {1}: the model has no {0}s", role, quote(name));
  std::vector<std::string> names(declared.size());
  std::ranges::transform(declared, names.begin(), &TensorInfo::name);
  const auto listed = std::span(names).first(std::min(names.size(), kMostListed));
  fail(ErrorKind::InvalidInput, "unknown {0} {1}; did you mean {2}? The model's {0}s are {3}{4}", role, quote(name),
       quote(nearest(name, names)), join(listed, ", ", quote), listed.size() < names.size() ? ", ..." : "");
}

void check_address(std::string_view role, const NamedTensor& given) {  // NOLINT(misc-no-recursion)
  const Tensor& tensor = *given.tensor;
  if (!is_flat(tensor.dtype)) {
    for (const Tensor& item : items_of(tensor)) check_address(role, {given.name, &item});
    return;
  }
  const size_t alignment = size_of(tensor.dtype);
  if ((tensor.data != nullptr && address_of(tensor) % alignment == 0) || tensor.count() == 0) return;
  if (tensor.data == nullptr) {
    fail(ErrorKind::InvalidInput, "{} {}: expected the data of {}, got a null pointer", role, quote(given.name),
         format_type(tensor));
  }
  fail(ErrorKind::InvalidInput, "{} {}: expected {} data aligned to {} bytes, got the address {:#x}", role,
       quote(given.name), name_of(tensor.dtype), alignment, address_of(tensor));
}

// The tensor given for each declared one, or null. A name that a model lists twice may be given twice.
std::vector<const Tensor*> arrange(std::string_view role, const std::vector<NamedTensor>& given,
                                   const std::vector<TensorInfo>& declared, const Positions& positions,
                                   const std::vector<TensorInfo>& listed) {
  std::vector<const Tensor*> arranged(declared.size());
  for (const NamedTensor& named : given) {
    const auto position = positions.find(named.name);
    if (position == positions.end()) refuse_name(role, named.name, listed);
    size_t place = position->second;
    while (arranged[place] != nullptr || declared[place].name != named.name) {
      if (++place == declared.size()) fail(ErrorKind::InvalidInput, "{} {} is given twice", role, quote(named.name));
    }
    arranged[place] = named.tensor;
  }
  return arranged;
}

// As in ONNX Runtime, the items of a sequence may have any shape.
// NOLINTNEXTLINE(misc-no-recursion)
void check_held(const Tensor& container, const TensorInfo& type, const TensorInfo& input) {
  const std::span<const Tensor> items = items_of(container);
  for (size_t i = 0; i < items.size(); ++i) {
    const bool is_map = container.dtype == DType::Map;
    if (items[i].dtype != (is_map && i == 0 ? type.key_dtype : type.element->dtype)) {
      fail(ErrorKind::InvalidInput, "input {}: expected {}, got {}", quote(input.name), format_type(input),
           is_map ? format_type(container) : text("{} as item {}", format_type(items[i]), i));
    }
    check_held(items[i], *type.element, input);
  }
}

void check_input(const Tensor* input, const TensorInfo& declared) {
  if (input == nullptr) {
    fail(ErrorKind::InvalidInput, "input {} is missing: expected {}", quote(declared.name), format_type(declared));
  }
  const TensorInfo& type = input->dtype == DType::Optional ? declared : when_present(declared);
  const auto fits = [](int64_t size, int64_t expected) { return expected < 0 || size == expected; };
  if (input->dtype != type.dtype || (type.has_shape && !std::ranges::equal(input->shape, type.shape, fits))) {
    fail(ErrorKind::InvalidInput, "input {}: expected {}, got {}", quote(declared.name), format_type(declared),
         format_type(*input));
  }
  if (is_container(type.dtype)) check_held(*input, type, declared);
}

void check_apart(const NamedTensor& output, std::span<const NamedTensor> others) {
  for (const NamedTensor& other : others) {
    const bool is_repeated = other.name == output.name && other.tensor->data == output.tensor->data;
    if (is_repeated || !overlap(*output.tensor, *other.tensor)) continue;
    fail(ErrorKind::InvalidInput, "output {} overlaps output {}; give each output memory of its own",
         quote(output.name), quote(other.name));
  }
}

}  // namespace

void check_has_memory(const TensorInfo& output, ErrorKind kind) {
  if (is_flat(output.dtype)) return;
  fail(kind, "output {} is {}, which only a run can make, in host memory", quote(output.name), format_type(output));
}

RequestBinder::RequestBinder(Signature signature)
    : signature_(std::move(signature)),
      inputs_(with_initializers(signature_)),
      input_positions_(index_by_name(inputs_)),
      output_positions_(index_by_name(signature_.outputs)) {}

Request RequestBinder::bind_inputs(const std::vector<NamedTensor>& given,
                                   const std::vector<bool>* may_be_absent) const {
  Request request;
  std::vector<const Tensor*> inputs = arrange("input", given, inputs_, input_positions_, signature_.inputs);
  const size_t own = signature_.inputs.size();
  if (std::all_of(inputs.begin() + static_cast<ptrdiff_t>(own), inputs.end(), std::logical_not())) inputs.resize(own);
  request.inputs.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_optional = i >= own || inputs_[i].dtype == DType::Optional;
    if (inputs[i] == nullptr && (is_optional || (may_be_absent != nullptr && (*may_be_absent)[i]))) {
      // A decoder's step leaves out scores of inputs, and a shape for each would take a third of its time on the host.
      request.inputs.push_back(is_optional ? absent_value() : Tensor{DType::Optional});
      continue;
    }
    check_input(inputs[i], inputs_[i]);
    request.inputs.push_back(*inputs[i]);
  }
  request.outputs.resize(signature_.outputs.size());
  return request;
}

Request RequestBinder::bind_shapes(std::span<const NamedShape> shapes) const {
  std::vector<Tensor> tensors(shapes.size());
  std::vector<NamedTensor> named(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const auto position = input_positions_.find(shapes[i].name);
    if (position == input_positions_.end()) refuse_name("input", shapes[i].name, signature_.inputs);
    tensors[i] = {inputs_[position->second].dtype, shapes[i].shape};
    named[i] = {shapes[i].name, &tensors[i]};
  }
  return bind_inputs(named, nullptr);
}

Request RequestBinder::bind(const NamedRequest& named, const std::vector<bool>* may_be_absent) const {
  Request request = bind_inputs(named.inputs, may_be_absent);
  for (const NamedTensor& input : named.inputs) check_address("input", input);
  if (named.outputs.empty()) return request;
  const auto outputs = arrange("output", named.outputs, signature_.outputs, output_positions_, signature_.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == nullptr) continue;
    check_has_memory(signature_.outputs[i], ErrorKind::InvalidInput);
    request.outputs[i] = *outputs[i];
  }
  for (size_t i = 0; i < named.outputs.size(); ++i) {
    check_address("output", named.outputs[i]);
    check_apart(named.outputs[i], std::span(named.outputs).first(i));
  }
  return request;
}

}  // namespace lw
