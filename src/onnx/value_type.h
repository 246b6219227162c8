#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lw::onnx {

// A constant, or a symbol. Equal symbols stand for equal numbers, from 0 to ir::kLargestCount.
struct Dim {
  int64_t number = 0;
  bool is_symbol = false;
  bool operator==(const Dim&) const = default;
};

inline std::vector<Dim> fixed_dims(const Shape& shape) {
  std::vector<Dim> dims;
  for (const int64_t size : shape) dims.push_back({size});
  return dims;
}

inline bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % size_of(tensor.dtype) == 0;
}

// The tensor, or a copy of one that lies unaligned in a model's file.
inline Tensor aligned(const Tensor& tensor) {
  if (is_aligned(tensor)) return tensor;
  Tensor copy = Tensor::allocate(tensor.dtype, tensor.shape);
  std::memcpy(copy.data, tensor.data, tensor.bytes());
  return copy;
}

// What a part of a model may assume about a value from the parts before it.
struct ValueType {
  DType dtype = DType::Float32;
  std::optional<std::vector<Dim>> shape;     // empty until the rank is known
  std::optional<std::vector<Dim>> contents;  // of the results of shape arithmetic
  std::string foreign;                       // ONNX's encoding of a type that only ONNX Runtime has
  bool operator==(const ValueType&) const = default;
};

}  // namespace lw::onnx
