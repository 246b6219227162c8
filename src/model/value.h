// What passes from one stage of a model to the next.
#pragma once

#include "base/tensor.h"
#include "onnx/value_type.h"

struct OrtValue;

namespace lw::model {

using onnx::Dim;
using onnx::ValueType;

// Where a value's elements are. A Workspace moves them, for all the values that share this.
struct Storage {
  Tensor tensor;
  std::optional<Tensor> host_copy;  // of a tensor on the device
  uint64_t written_in = 0;          // the round of the stream that writes the host's tensor
  bool is_ours = false;             // a stage made it, so the caller may be given its memory
  bool is_held = false;             // it is device memory of the workspace's
};

using Stored = std::shared_ptr<Storage>;

// A tensor that nobody writes, or one with no data.
inline Stored stored(Tensor tensor, bool is_ours = false) {
  return std::make_shared<Storage>(Storage{.tensor = std::move(tensor), .is_ours = is_ours});
}

struct Value {
  ValueType type;  // only where stages are chosen by types
  Stored storage;  // null where only the type is known
  std::shared_ptr<OrtValue> foreign;

  const Tensor& tensor() const { return storage->tensor; }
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
  int64_t next_ = int64_t{1} << 32U;  // beyond those of the model's inputs
};

// The types of some values with their symbols numbered from 0, which is how variants are looked up.
struct Pattern {
  void add(const Value& value);

  // The other way. Symbols beyond the pattern's own become fresh ones.
  ValueType restored(ValueType type, Symbols& source);

  std::vector<ValueType> types;
  std::vector<Dim> symbols;    // what each number stood for
  std::vector<int64_t> sizes;  // and its value, where the tensors have shapes
};

// Their types and shapes, with no data.
std::vector<Tensor> likes_of(std::span<const Stored> values);

Value constant_value(const Tensor& tensor);

// In host memory.
Tensor integer_tensor(DType dtype, const Shape& shape, std::span<const int64_t> elements);
Tensor zeros_like(const Tensor& tensor);

}  // namespace lw::model
