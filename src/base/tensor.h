#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace lw {

using Shape = std::vector<int64_t>;

// Throws InvalidArgument for a negative size, or a product that no memory could hold.
int64_t element_count(std::span<const int64_t> shape);

// "[1, 128]"
std::string format_shape(std::span<const int64_t> shape);

enum class Memory : uint8_t {
  Host = LANEWAY_MEMORY_HOST,  // pageable
  Pinned = LANEWAY_MEMORY_PINNED,
  Device = LANEWAY_MEMORY_DEVICE,  // of the device that the request is for
};

// Dense and row-major. Copies share the data. base/values.h makes and reads those
// that hold strings or other tensors.
struct Tensor {
  DType dtype = DType::Float32;
  Shape shape;
  void* data = nullptr;               // a tensor that points into a model file may be unaligned
  std::shared_ptr<const void> owner;  // empty when the memory is borrowed
  Memory memory = Memory::Host;       // that of a caller's tensor is found when it enters a request

  // Uninitialised host memory.
  static Tensor allocate(DType dtype, Shape shape);

  template <typename T>
  static Tensor copy_of(DType dtype, const Shape& shape, const std::vector<T>& elements) {
    Tensor tensor = allocate(dtype, shape);
    ensure(tensor.bytes() == elements.size() * sizeof(T), "the elements fill the tensor");
    if (!elements.empty()) std::memcpy(tensor.data, elements.data(), tensor.bytes());
    return tensor;
  }

  int64_t count() const { return element_count(shape); }
  size_t bytes() const { return static_cast<size_t>(count()) * size_of(dtype); }
};

// The elements of a host tensor, converted.
std::vector<double> to_doubles(const Tensor& tensor);

// An input or output as a model file declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  bool has_shape = false;
  Shape shape;                         // -1 for a free dimension
  std::vector<std::string> dim_names;  // one for each dimension; empty where it has none

  std::shared_ptr<const TensorInfo> element;  // of a container; a map's values
  DType key_dtype = DType::Int64;             // of a map

  Shape likely_shape;  // of an output: what loading has inferred for the requests that it expects, or empty
};

// "int64 [batch, sequence]", or "sequence of map from int64 to float32"
std::string format_type(const TensorInfo& info);

// "int32 [1, 128]"
std::string format_type(const Tensor& tensor);

struct Signature {
  std::vector<TensorInfo> inputs;  // without those that have an initializer
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> initializers;  // the other inputs, which a request need not feed
};

}  // namespace lw
