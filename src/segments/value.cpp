#include "segments/value.h"

#include <algorithm>

#include "ir/arithmetic.h"

namespace lw::segments {
namespace {

const std::byte* bytes_of(const Tensor& tensor) { return static_cast<const std::byte*>(tensor.data); }

}  // namespace

ValueType Symbols::any_like(const Tensor& tensor) {
  std::vector<Dim> shape(tensor.shape.size());
  std::ranges::generate(shape, [&] { return fresh(); });
  return {tensor.dtype, shape};
}

ValueType Symbols::loosened(ValueType type) {
  type.contents.reset();
  if (!type.shape) return type;
  for (Dim& dim : *type.shape) {
    if (dim.is_symbol) dim = fresh();
  }
  return type;
}

ValueType Symbols::widened(const ValueType& before, const ValueType& after) {
  if (!before.shape || !after.shape || before.shape->size() != after.shape->size()) return loosened(after);
  std::vector<Dim> shape = *after.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*before.shape)[axis]) shape[axis] = fresh();
  }
  return {after.dtype, shape};
}

Pattern::Pattern(const Values& values, std::span<const std::string_view> names, bool has_shapes) {
  // False if the symbol has stood for another size.
  const auto renumber = [&](Dim& dim, int64_t size) {
    if (!dim.is_symbol) return true;
    const auto number = std::ranges::find(symbols, dim) - symbols.begin();
    if (number == std::ssize(symbols)) {
      symbols.push_back(dim);
      sizes.push_back(size);
    }
    dim.number = number;
    return sizes[number] == size;
  };
  types.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Tensor& tensor = values[i].tensor;
    ValueType& type = types.emplace_back(values[i].type);
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      Dim& dim = (*type.shape)[axis];
      if (renumber(dim, has_shapes ? tensor.shape[axis] : 0)) continue;
      fail(ErrorKind::InvalidInput,
           "input {}: expected {} on axis {}, as in the other input with that dimension, got {}", quote(names[i]),
           sizes[dim.number], axis, format_type(tensor));
    }
    for (int64_t at = 0; type.contents && at < std::ssize(*type.contents); ++at) {
      renumber((*type.contents)[at], has_shapes ? ir::load_element(tensor.data, tensor.dtype, at).integer : 0);
    }
  }
}

Value constant_value(const Tensor& tensor) {
  return {{tensor.dtype, onnx::fixed_dims(tensor.shape)}, onnx::aligned(tensor)};
}

const Tensor& on_host(Value& value, Device& device) {
  if (!value.is_on_device) return value.tensor;
  Tensor copy = Tensor::allocate(value.tensor.dtype, value.tensor.shape);
  device.copy(copy.data, value.tensor.data, copy.bytes());
  value.is_on_device = false;
  value.is_ours = true;
  return value.tensor = std::move(copy);
}

Tensor integer_tensor(DType dtype, const Shape& shape, std::span<const int64_t> elements) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  const size_t width = size_of(dtype);
  // The host is little-endian, as the reader asserts.
  for (size_t i = 0; i < elements.size(); ++i)
    std::memcpy(static_cast<std::byte*>(tensor.data) + i * width, &elements[i], width);
  return tensor;
}

Tensor take(const Tensor& tensor, size_t axis, int64_t first, int64_t count) {
  ensure(first >= 0 && count >= 0 && first + count <= tensor.shape.at(axis), "the entries are in range");
  Shape shape = tensor.shape;
  shape[axis] = count;
  Tensor taken = Tensor::allocate(tensor.dtype, shape);
  const size_t entry = element_count(std::span(shape).subspan(axis + 1)) * size_of(tensor.dtype);
  auto* to = static_cast<std::byte*>(taken.data);
  for (int64_t outer = 0, end = element_count(std::span(shape).first(axis)); outer < end; ++outer) {
    to = std::copy_n(bytes_of(tensor) + (outer * tensor.shape[axis] + first) * entry, count * entry, to);
  }
  return taken;
}

Tensor stack(std::span<const Tensor> parts, size_t axis) {
  Shape shape = parts[0].shape;
  const size_t entry = element_count(std::span(shape).subspan(axis)) * size_of(parts[0].dtype);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), std::ssize(parts));
  Tensor stacked = Tensor::allocate(parts[0].dtype, shape);
  auto* to = static_cast<std::byte*>(stacked.data);
  for (int64_t outer = 0, end = element_count(std::span(shape).first(axis)); outer < end; ++outer) {
    for (const Tensor& part : parts) to = std::copy_n(bytes_of(part) + outer * entry, entry, to);
  }
  return stacked;
}

}  // namespace lw::segments
