#pragma once

#include <span>
#include <vector>

#include "device/device.h"
#include "onnx/hints.h"
#include "onnx/model.h"

namespace lw::ort {

// Makes one request of several, where a model's rows are proven independent. ORT runs the model as it is, so there is
// no new axis to be had for any other model.
class RowMerger {
 public:
  explicit RowMerger(const onnx::Model& model);

  // Empty without a proof.
  const std::vector<bool>& inputs_with_rows() const { return inputs_with_rows_; }

  // Keys are equal where the inputs agree in their other sizes, and those without rows in every byte.
  Demand demand_of(const Request& request) const;

  // The inputs of requests with equal keys, one after the other.
  std::vector<Tensor> join(std::span<Request* const> requests) const;

  // Copies each request's rows of the results into its outputs. If it throws, no given output has been written.
  void deal(std::span<const Tensor> results, std::span<Request* const> requests) const;

 private:
  int64_t rows_in(const Request& request) const;

  std::vector<TensorInfo> outputs_;
  onnx::Hints hints_;
  std::vector<bool> inputs_with_rows_;
};

// Allocates `output` if it is empty; otherwise checks it.
void copy_into(std::optional<Tensor>& output, const std::string& name, const Tensor& result);

}  // namespace lw::ort
