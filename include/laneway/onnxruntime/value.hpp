// Tensors, their types, and the kinds of memory. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_VALUE_HPP
#define LANEWAY_ONNXRUNTIME_VALUE_HPP

#include <laneway/onnxruntime/types.hpp>

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {

class Session;

// The bits of a 16-bit float. Unlike ONNX Runtime's, these do not convert to and from float.
template <ONNXTensorElementDataType type>
struct HalfBits {
  static constexpr ONNXTensorElementDataType kType = type;
  static constexpr HalfBits FromBits(uint16_t bits) { return {bits}; }
  constexpr HalfBits() = default;
  uint16_t val = 0;

 private:
  constexpr HalfBits(uint16_t bits) : val(bits) {}
};
using Float16_t = HalfBits<ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16>;
using BFloat16_t = HalfBits<ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16>;

template <typename T>
struct TypeToTensorType {
  static constexpr ONNXTensorElementDataType type = [] {
    if constexpr (std::is_class_v<T>) {
      return T::kType;
    } else {
      return static_cast<ONNXTensorElementDataType>(laneway::dtype_of<T>());
    }
  }();
};

class MemoryInfo {
 public:
  explicit MemoryInfo(std::nullptr_t) {}

  MemoryInfo(const char* name, OrtAllocatorType /*allocator*/, int device_id, OrtMemType /*type*/)
      : memory_(memory_named(name)), device_id_(device_id) {}

  static MemoryInfo CreateCpu(OrtAllocatorType allocator, OrtMemType type) { return {"Cpu", allocator, 0, type}; }

  std::string GetAllocatorName() const { return kNames[static_cast<size_t>(memory_)]; }
  int GetDeviceId() const { return device_id_; }
  MemoryInfo GetConst() const { return *this; }

  OrtMemoryInfoDeviceType GetDeviceType() const {
    return memory_ == laneway::Memory::Device ? OrtMemoryInfoDeviceType_GPU : OrtMemoryInfoDeviceType_CPU;
  }

  laneway::Memory memory() const { return memory_; }

 private:
  static constexpr const char* kNames[] = {"Cpu", "CudaPinned", "Cuda"};  // in the order of laneway::Memory

  static laneway::Memory memory_named(const std::string& name) {
    for (size_t i = 0; i < std::size(kNames); ++i) {
      if (name == kNames[i]) return static_cast<laneway::Memory>(i);
    }
    throw Exception("unknown memory \"" + name + "\"; expected Cpu, CudaPinned or Cuda", ORT_INVALID_ARGUMENT);
  }

  laneway::Memory memory_ = laneway::Memory::Host;
  int device_id_ = 0;
};
using ConstMemoryInfo = MemoryInfo;

class Allocator {
 public:
  explicit Allocator(std::nullptr_t) {}
  Allocator(const Session& session, const MemoryInfo& info);

  MemoryInfo GetInfo() const { return info_; }

 private:
  friend class Value;

  std::optional<laneway::Runtime> runtime_;  // empty for host memory that belongs to no session
  MemoryInfo info_{nullptr};
};

struct AllocatorWithDefaultOptions : Allocator {
  AllocatorWithDefaultOptions() : Allocator(nullptr) {}
};

using AllocatedStringPtr = std::unique_ptr<char[]>;

class TensorTypeAndShapeInfo {
 public:
  explicit TensorTypeAndShapeInfo(laneway::DType dtype, laneway::Shape shape, std::span<const std::string> names = {})
      : dtype_(dtype), shape_(std::move(shape)), names_(shape_.size(), "") {
    for (size_t i = 0; i < names.size(); ++i) names_[i] = names[i].c_str();
  }

  ONNXTensorElementDataType GetElementType() const { return static_cast<ONNXTensorElementDataType>(dtype_); }
  std::vector<int64_t> GetShape() const { return shape_; }
  size_t GetDimensionsCount() const { return shape_.size(); }

  // The names live as long as the session.
  std::vector<const char*> GetSymbolicDimensions() const { return names_; }

  void GetSymbolicDimensions(const char** names, size_t count) const {
    for (size_t i = 0; i < count && i < names_.size(); ++i) names[i] = names_[i];
  }

  // -1 where a dimension is free.
  size_t GetElementCount() const {
    size_t count = 1;
    for (const int64_t size : shape_) {
      if (size < 0) return SIZE_MAX;
      count *= static_cast<size_t>(size);
    }
    return count;
  }

 private:
  laneway::DType dtype_;
  laneway::Shape shape_;
  std::vector<const char*> names_;
};
using ConstTensorTypeAndShapeInfo = TensorTypeAndShapeInfo;

class TypeInfo {
 public:
  explicit TypeInfo(TensorTypeAndShapeInfo tensor) : tensor_(std::move(tensor)) {}

  ONNXType GetONNXType() const { return ONNX_TYPE_TENSOR; }
  TensorTypeAndShapeInfo GetTensorTypeAndShapeInfo() const { return tensor_; }

 private:
  TensorTypeAndShapeInfo tensor_;
};

// Copies share the data.
class Value {
 public:
  Value() = default;
  Value(std::nullptr_t) {}

  template <typename T>
  static Value CreateTensor(const MemoryInfo& info, T* data, size_t count, const int64_t* shape, size_t rank) {
    return CreateTensor(info, data, count * sizeof(T), shape, rank, TypeToTensorType<T>::type);
  }

  static Value CreateTensor(const MemoryInfo& info, void* data, size_t bytes, const int64_t* shape, size_t rank,
                            ONNXTensorElementDataType type) {
    laneway::Tensor tensor = detail::translated([&] {
      return laneway::Tensor::wrap(data, static_cast<laneway::DType>(type), {shape, shape + rank});
    });
    if (bytes < tensor.bytes()) {
      throw Exception("not enough space: the shape needs " + std::to_string(tensor.bytes()) +
                          " bytes, and the buffer has " + std::to_string(bytes),
                      ORT_INVALID_ARGUMENT);
    }
    return {std::move(tensor), info};
  }

  template <typename T>
  static Value CreateTensor(const Allocator& allocator, const int64_t* shape, size_t rank) {
    return CreateTensor(allocator, shape, rank, TypeToTensorType<T>::type);
  }

  static Value CreateTensor(const Allocator& allocator, const int64_t* shape, size_t rank,
                            ONNXTensorElementDataType type) {
    const auto dtype = static_cast<laneway::DType>(type);
    const laneway::Shape sizes(shape, shape + rank);
    return detail::translated([&] {
      return Value(allocator.runtime_ ? allocator.runtime_->allocate(allocator.info_.memory(), dtype, sizes)
                                      : laneway::Tensor::allocate(dtype, sizes),
                   allocator.info_);
    });
  }

  explicit operator bool() const { return HasValue(); }
  bool operator==(std::nullptr_t) const { return !HasValue(); }
  bool HasValue() const { return tensor_ && tensor_->handle() != nullptr; }
  bool IsTensor() const { return HasValue(); }

  void* GetTensorMutableRawData() { return tensor().data(); }
  const void* GetTensorRawData() const { return tensor().data(); }
  size_t GetTensorSizeInBytes() const { return tensor().bytes(); }
  MemoryInfo GetTensorMemoryInfo() const { return info_; }
  TypeInfo GetTypeInfo() const { return TypeInfo(GetTensorTypeAndShapeInfo()); }

  TensorTypeAndShapeInfo GetTensorTypeAndShapeInfo() const {
    return TensorTypeAndShapeInfo(tensor().dtype(), tensor().shape());
  }

  template <typename T>
  T* GetTensorMutableData() {
    return static_cast<T*>(GetTensorMutableRawData());
  }

  template <typename T>
  const T* GetTensorData() const {
    return static_cast<const T*>(GetTensorRawData());
  }

  template <typename T>
  T& At(const std::vector<int64_t>& location) {
    const laneway::Shape shape = tensor().shape();
    if (location.size() != shape.size()) throw Exception("the location has the wrong rank", ORT_INVALID_ARGUMENT);
    int64_t offset = 0;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (location[i] < 0 || location[i] >= shape[i]) {
        throw Exception("the location is outside the tensor", ORT_INVALID_ARGUMENT);
      }
      offset = offset * shape[i] + location[i];
    }
    return GetTensorMutableData<T>()[offset];
  }

 private:
  friend class Session;
  Value(laneway::Tensor tensor, const MemoryInfo& info) : tensor_(std::move(tensor)), info_(info) {}

  const laneway::Tensor& tensor() const {
    if (!HasValue()) throw Exception("the Ort::Value is empty", ORT_INVALID_ARGUMENT);
    return *tensor_;
  }

  std::optional<laneway::Tensor> tensor_;
  MemoryInfo info_{nullptr};
};

}  // namespace on_laneway
}  // namespace Ort

#endif
