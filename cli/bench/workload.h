#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lw::cli {

// The requests that bench sends.
class Workload {
 public:
  // `given` has an entry for each of `declared`, and `dims` are NAME=SIZE. Throws where a shape cannot be told.
  Workload(std::vector<TensorInfo> declared, std::vector<std::optional<Tensor>> given,
           const std::vector<std::string>& dims);

  // All requests have the same shapes, and each number gives other values.
  std::vector<Tensor> request(size_t number) const;

  // The items in a request: the first input's first size where the model leaves that free, else 1.
  int64_t batch() const;

 private:
  std::vector<TensorInfo> declared_;
  std::vector<std::optional<Tensor>> given_;
  std::vector<Shape> shapes_;
};

}  // namespace lw::cli
