#include "onnx/read/sparse.h"

#include <algorithm>

#include "onnx/read/extent.h"
#include "onnx/read/wire.h"

namespace lw::onnx {
namespace {

// A few bytes of a file must not take much memory.
constexpr int64_t kMostDenseElementsEach = 4096;

// Each value has a position in the flattened tensor, or one coordinate for each axis.
Tensor to_dense(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const Shape sizes = indices.shape.size() == 1 ? Shape{element_count(shape)} : shape;
  const std::vector<double> coordinates = to_doubles(indices);
  if (is_float(indices.dtype) || coordinates.size() != values.count() * sizes.size())
    fail(ErrorKind::InvalidModel, "a sparse tensor has {} values, and indices of {}", values.count(),
         format_type(indices));
  Tensor dense = Tensor::allocate(values.dtype, shape);
  auto* const to = static_cast<std::byte*>(dense.data);
  std::fill_n(to, dense.bytes(), std::byte{});
  const size_t width = size_of(values.dtype);
  auto coordinate = coordinates.begin();
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t size : sizes) {
      if (*coordinate < 0 || *coordinate >= static_cast<double>(size))
        fail(ErrorKind::InvalidModel, "a sparse tensor of shape {} has an index out of range", format_shape(shape));
      position = position * size + static_cast<int64_t>(*coordinate++);
    }
    std::copy_n(static_cast<const std::byte*>(values.data) + i * width, width, to + position * width);
  }
  return dense;
}

}  // namespace

StoredTensor decode_sparse_tensor(std::string_view message, Storage& storage) {
  enum Field : uint8_t { kValues = 1, kIndices = 2, kDims = 3 };
  const StoredTensor indices = storage.decode_tensor(find_field(message, kIndices).value_or(""));
  const StoredTensor values = storage.decode_tensor(find_field(message, kValues).value_or(""));
  Shape shape;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == kDims) fields.append_to(shape);
  }
  if (!can_be_counted(shape) || std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    fail(ErrorKind::InvalidModel, "the sparse tensor {} has the shape {}", quote(values.name), format_shape(shape));
  if (!values.tensor || !indices.tensor || element_count(shape) / kMostDenseElementsEach > values.tensor->count())
    return {values.name, std::nullopt, "sparse", message};
  return {values.name, to_dense(*values.tensor, *indices.tensor, shape), "", message};
}

}  // namespace lw::onnx
