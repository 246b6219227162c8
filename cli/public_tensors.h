// Between the public API's tensors and the internal ones, without copies.
#pragma once

#include <laneway/laneway.hpp>

#include "base/values.h"

namespace lw::cli {

// Only strings are copied.
inline laneway::Tensor lend(const Tensor& tensor) {
  if (tensor.dtype == DType::Optional) return laneway::Tensor::absent();
  if (tensor.dtype != DType::String)
    return laneway::Tensor::wrap(tensor.data, static_cast<laneway::DType>(tensor.dtype), tensor.shape);
  const std::vector<std::string_view> strings = strings_of(tensor);
  return laneway::Tensor::of_strings({strings.begin(), strings.end()}, tensor.shape);
}

inline laneway::Tensors lend(const std::vector<TensorInfo>& declared, const std::vector<Tensor>& tensors) {
  laneway::Tensors lent;
  for (size_t i = 0; i < tensors.size(); ++i) lent.add(declared[i].name, lend(tensors[i]));
  return lent;
}

inline std::vector<Tensor> share(const laneway::Tensors& tensors) {
  std::vector<Tensor> shared;
  for (const auto& [name, tensor] : tensors) {
    shared.push_back(
        {static_cast<DType>(tensor.dtype()), tensor.shape(), tensor.data(), std::make_shared<laneway::Tensor>(tensor)});
  }
  return shared;
}

}  // namespace lw::cli
