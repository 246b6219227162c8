// Tensors of strings, and containers. Laneway owns what they point to, and it never changes.
#pragma once

#include <string_view>

#include "base/tensor.h"

namespace lw {

// Copies the strings, one for each element.
Tensor make_strings(Shape shape, std::span<const std::string_view> strings);
std::vector<std::string_view> strings_of(const Tensor& tensor);

// Throws InvalidArgument unless the items are what laneway.h asks of this kind.
Tensor make_container(DType kind, std::vector<Tensor> items);

// Empty for a tensor that is no container.
std::span<const Tensor> items_of(const Tensor& tensor);

inline Tensor absent_value() { return {DType::Optional, {0}}; }

// What an optional holds when it is present, or else the type itself.
inline const TensorInfo& when_present(const TensorInfo& info) {
  return info.dtype == DType::Optional ? *info.element : info;
}
const TensorInfo& when_present(TensorInfo&& info) = delete;

// The first input or output of a type that the engine lacks, or null.
const TensorInfo* find_not_plain(const Signature& signature);

}  // namespace lw
