// Between the public API's tensors and the internal ones, without copies.
#pragma once

#include <laneway/laneway.hpp>

#include "base/tensor.h"

namespace lw::cli {

inline laneway::Tensors lend(const std::vector<TensorInfo>& declared, const std::vector<Tensor>& tensors) {
  laneway::Tensors lent;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    lent.add(declared[i].name,
             laneway::Tensor::wrap(tensor.data, static_cast<laneway::DType>(tensor.dtype), tensor.shape));
  }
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
