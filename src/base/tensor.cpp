#include "base/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "base/values.h"

namespace lw {

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  int64_t product = 1;  // of the sizes above zero, so that strides cannot overflow in an empty tensor either
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorKind::InvalidArgument, "the shape {} has a negative size", format_shape(shape));
    empty = empty || size == 0;
    if (size > kMostElements / product) {
      fail(ErrorKind::InvalidArgument, "the shape {} has too many elements", format_shape(shape));
    }
    product *= std::max<int64_t>(size, 1);
  }
  return empty ? 0 : product;
}

std::string format_shape(std::span<const int64_t> shape) { return "[" + join(shape) + "]"; }

Tensor Tensor::allocate(DType dtype, Shape shape) {
  Tensor tensor{dtype, std::move(shape), nullptr, nullptr};
  const size_t bytes = tensor.bytes();
  void* data = std::malloc(std::max<size_t>(bytes, 1));
  if (data == nullptr) fail(ErrorKind::OutOfMemory, "cannot allocate {} of host memory", format_bytes(bytes));
  tensor.owner = std::shared_ptr<void>(data, [](void* block) { std::free(block); });
  tensor.data = data;
  return tensor;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  visit_storage(tensor.dtype, [&]<typename T>(T element) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, static_cast<const std::byte*>(tensor.data) + i * sizeof(T), sizeof(T));
      values[i] = static_cast<double>(static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(element));
    }
  });
  return values;
}

std::string format_type(const TensorInfo& info) {  // NOLINT(misc-no-recursion)
  if (info.dtype == DType::Map) {
    return text("map from {} to {}", name_of(info.key_dtype),
                info.element->element ? format_type(*info.element) : std::string(name_of(info.element->dtype)));
  }
  if (info.dtype == DType::Sequence) return "sequence of " + format_type(*info.element);
  if (info.dtype == DType::Optional) return "optional " + format_type(*info.element);
  // An image has no fixed rank, and yet names its usual axes.
  if (!info.has_shape && info.shape.empty()) return text("{} of any shape", name_of(info.dtype));
  std::vector<std::string> sizes;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    if (info.shape[axis] >= 0) {
      sizes.push_back(std::to_string(info.shape[axis]));
    } else {
      sizes.push_back(info.dim_names[axis].empty() ? "?" : printable(info.dim_names[axis]));
    }
  }
  return text("{} [{}]", name_of(info.dtype), join(sizes));
}

std::string format_type(const Tensor& tensor) {
  const std::span<const Tensor> items = items_of(tensor);
  if (tensor.dtype == DType::Optional) return "no value";
  if (tensor.dtype == DType::Sequence) return text("a sequence of length {}", items.size());
  if (tensor.dtype == DType::Map && !items.empty())
    return text("a map from {} to {}", name_of(items[0].dtype), name_of(items[1].dtype));
  return text("{} {}", name_of(tensor.dtype), format_shape(tensor.shape));
}

}  // namespace lw
