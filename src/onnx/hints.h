// Names of dimensions say which sizes are likely to be equal. Exporters reuse and misuse them, so they promise nothing.
#pragma once

#include "onnx/value_type.h"

namespace lw::onnx {

class Hints {
 public:
  // Without `follows_names`, no two sizes are taken to be equal.
  explicit Hints(std::vector<TensorInfo> inputs, bool follows_names = true);

  const std::vector<TensorInfo>& inputs() const { return inputs_; }

  // Whether any two sizes share a name.
  bool has_equal_sizes() const { return has_equal_sizes_; }

  // The inputs' types in a request that agrees with the names. Symbols count from 0, in the order of their first use.
  const std::vector<ValueType>& likely_types() const { return likely_; }

  // The number for each of those symbols, if the request agrees.
  std::optional<std::vector<int64_t>> sizes_in(std::span<const Tensor> request) const;

  // The types in any request. Sizes share a symbol where they share a name and are equal.
  std::vector<ValueType> types_in(std::span<const Tensor> request) const;

  // For each symbol in `types`, which are the inputs'. One that has no name to itself is "", or with `invents` is
  // named for where it is first used.
  std::vector<std::string> names_of(std::span<const ValueType> types, bool invents) const;

  // For a message: the first size that differs from another of its name. Empty if there is none.
  std::string disagreement_in(std::span<const Tensor> request) const;

 private:
  std::vector<TensorInfo> inputs_;
  std::vector<ValueType> likely_;
  int64_t symbols_ = 0;
  bool has_equal_sizes_ = false;
};

}  // namespace lw::onnx
