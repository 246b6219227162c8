#include "model/value.h"

#include <algorithm>

#include "ir/arithmetic.h"

namespace lw::model {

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

void Pattern::add(const Value& value) {
  const auto renumber = [&](Dim& dim, const auto& size) {
    if (!dim.is_symbol) return;
    const auto number = std::ranges::find(symbols, dim) - symbols.begin();
    if (number == std::ssize(symbols)) {
      symbols.push_back(dim);
      sizes.push_back(value.storage ? size(value.tensor()) : 0);
    }
    dim.number = number;
  };
  ValueType& type = types.emplace_back(value.type);
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis)
    renumber((*type.shape)[axis], [&](const Tensor& tensor) { return tensor.shape[axis]; });
  for (int64_t at = 0; type.contents && at < std::ssize(*type.contents); ++at) {
    renumber((*type.contents)[at],
             [&](const Tensor& tensor) { return ir::load_element(tensor.data, tensor.dtype, at).integer; });
  }
}

ValueType Pattern::restored(ValueType type, Symbols& source) {
  for (std::optional<std::vector<Dim>>* dims : {&type.shape, &type.contents}) {
    if (!dims->has_value()) continue;
    for (Dim& dim : **dims) {
      while (dim.is_symbol && dim.number >= std::ssize(symbols)) symbols.push_back(source.fresh());
      if (dim.is_symbol) dim = symbols[dim.number];
    }
  }
  return type;
}

std::vector<Tensor> likes_of(std::span<const Stored> values) {
  std::vector<Tensor> likes;
  likes.reserve(values.size());
  for (const Stored& value : values) likes.push_back({value->tensor.dtype, value->tensor.shape});
  return likes;
}

Value constant_value(const Tensor& tensor) { return {{tensor.dtype, onnx::fixed_dims(tensor.shape)}, stored(tensor)}; }

Tensor integer_tensor(DType dtype, const Shape& shape, std::span<const int64_t> elements) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  const size_t width = size_of(dtype);
  // The host is little-endian, as the reader asserts.
  for (size_t i = 0; i < elements.size(); ++i)
    std::memcpy(static_cast<std::byte*>(tensor.data) + i * width, &elements[i], width);
  return tensor;
}

Tensor zeros_like(const Tensor& tensor) {
  Tensor zeros = Tensor::allocate(tensor.dtype, tensor.shape);
  std::memset(zeros.data, 0, zeros.bytes());
  return zeros;
}

}  // namespace lw::model
