// What passes from one stage of a model to the next.
#pragma once

#include "device/device.h"
#include "onnx/value_type.h"

struct OrtValue;

namespace lw::segments {

using onnx::Dim;
using onnx::ValueType;

struct Value {
  ValueType type;
  Tensor tensor;
  std::shared_ptr<OrtValue> foreign;
  bool is_on_device = false;
  bool is_ours = false;  // a stage made it, so the caller may be given its memory
};
using Values = std::vector<Value>;

// Gives out the symbols of one request.
class Symbols {
 public:
  Dim fresh() { return {next_++, true}; }

  // With nothing fixed but the rank.
  ValueType any_like(const Tensor& tensor);

  // With no contents, and no size known to equal another.
  ValueType loosened(ValueType type);

  // What holds of a value that was of type `before`, and is now of type `after`.
  ValueType widened(const ValueType& before, const ValueType& after);

 private:
  int64_t next_ = 0;
};

// The types of some values with their symbols numbered from 0, which is how variants are looked up.
struct Pattern {
  std::vector<ValueType> types;
  std::vector<Dim> symbols;    // what each number stood for
  std::vector<int64_t> sizes;  // and its value, where the tensors have shapes

  // Throws InvalidInput where tensors disagree on a symbol.
  Pattern(const Values& values, std::span<const std::string_view> names, bool has_shapes);
};

Value constant_value(const Tensor& tensor);

// Moves the tensor to host memory if it is not there.
const Tensor& on_host(Value& value, Device& device);

// These take host tensors, and give new ones.
Tensor integer_tensor(DType dtype, const Shape& shape, std::span<const int64_t> elements);
Tensor take(const Tensor& tensor, size_t axis, int64_t first, int64_t count);
Tensor stack(std::span<const Tensor> parts, size_t axis);  // at least one, all alike

}  // namespace lw::segments
