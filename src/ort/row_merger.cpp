#include "ort/row_merger.h"

#include <algorithm>
#include <cstring>

#include "base/log.h"
#include "onnx/lower.h"
#include "onnx/random_nodes.h"
#include "passes/passes.h"
#include "passes/row_independence.h"

namespace lw::ort {
namespace {

// Allocates `output` if it is empty, and otherwise checks it.
const Tensor& prepare_output(std::optional<Tensor>& output, const std::string& name, DType dtype, const Shape& shape) {
  if (!output) return output.emplace(Tensor::allocate(dtype, shape));
  check_output(*output, name, dtype, shape);
  return *output;
}

constexpr size_t kMostBytesInKey = size_t{64} << 10U;

passes::RowIndependence prove(const onnx::Model& model) {
  if (onnx::draws_numbers(model.document->graph, *model.document)) return {.obstacle = "it draws random numbers"};
  try {
    return passes::prove_rows_independent(passes::remove_dead_nodes(onnx::lower(model)));
  } catch (const Error& error) {
    // ORT runs models that the engine cannot read.
    return {.obstacle = error.what()};
  }
}

// Equal only for equal bytes. A large tensor is known by its address, since comparing it would cost what merging gains.
void append_contents(std::vector<int64_t>& key, const Tensor& tensor) {
  const size_t bytes = tensor.bytes();
  if (bytes == 0) return;
  if (bytes > kMostBytesInKey || tensor.data == nullptr) {
    key.push_back(reinterpret_cast<intptr_t>(tensor.data));
    return;
  }
  const size_t start = key.size();
  key.resize(start + (bytes + sizeof(int64_t) - 1) / sizeof(int64_t));
  std::memcpy(&key[start], tensor.data, bytes);
}

void copy_bytes(const Tensor& target, const Tensor& source) {
  if (source.bytes() > 0) std::memmove(target.data, source.data, source.bytes());
}

}  // namespace

RowMerger::RowMerger(const onnx::Model& model) : outputs_(model.signature.outputs), hints_(model.signature.inputs) {
  passes::RowIndependence proof = prove(model);
  if (!proof.holds()) log(LogLevel::Debug, text("{} is not batched: {}", model.name, proof.obstacle));
  inputs_with_rows_ = std::move(proof.inputs_with_rows);
}

int64_t RowMerger::rows_in(const Request& request) const {
  const auto first = std::ranges::find(inputs_with_rows_, true);
  return request.inputs.at(first - inputs_with_rows_.begin()).shape.at(0);
}

Demand RowMerger::demand_of(const Request& request) const {
  if (inputs_with_rows_.empty() || request.deterministic) return {};
  // The proof is of the initializers, and of sizes that are equal where their names are.
  if (request.inputs.size() != inputs_with_rows_.size() || !hints_.sizes_in(request.inputs)) return {};
  const int64_t rows = rows_in(request);
  if (rows < 1) return {};
  std::vector<int64_t> key;
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const Tensor& input = request.inputs[i];
    const bool has_rows = inputs_with_rows_[i];
    if (has_rows && input.shape.at(0) != rows) return {};
    key.push_back(std::ssize(input.shape));
    key.insert(key.end(), input.shape.begin() + (has_rows ? 1 : 0), input.shape.end());
    if (!has_rows) append_contents(key, input);
  }
  return {.key = std::move(key), .rows = rows};
}

std::vector<Tensor> RowMerger::join(std::span<Request* const> requests) const {
  int64_t total = 0;
  for (const Request* request : requests) total += rows_in(*request);
  std::vector<Tensor> joined = requests.front()->inputs;
  for (size_t i = 0; i < joined.size(); ++i) {
    if (!inputs_with_rows_[i]) continue;
    Shape shape = joined[i].shape;
    shape[0] = total;
    joined[i] = Tensor::allocate(joined[i].dtype, shape);
    int64_t first = 0;
    for (const Request* request : requests) {
      const Tensor& part = request->inputs[i];
      copy_bytes(rows_of(joined[i], first, part.shape[0]), part);
      first += part.shape[0];
    }
  }
  return joined;
}

void RowMerger::deal(std::span<const Tensor> results, std::span<Request* const> requests) const {
  int64_t total = 0;
  for (const Request* request : requests) total += rows_in(*request);
  for (const Tensor& result : results) {
    ensure(!result.shape.empty() && result.shape[0] == total, "each output has a row for each row of the inputs");
  }
  const auto for_each_part = [&](auto action) {
    int64_t first = 0;
    for (Request* request : requests) {
      const int64_t rows = rows_in(*request);
      for (size_t i = 0; i < results.size(); ++i) {
        action(request->outputs[i], outputs_[i].name, rows_of(results[i], first, rows));
      }
      first += rows;
    }
  };
  // A failed batch runs again, and an output may share memory with an input: so write nothing until all can be written.
  for_each_part([](auto& output, const std::string& name, const Tensor& part) {
    prepare_output(output, name, part.dtype, part.shape);
  });
  for_each_part(copy_into);
}

void copy_into(std::optional<Tensor>& output, const std::string& name, const Tensor& result) {
  copy_bytes(prepare_output(output, name, result.dtype, result.shape), result);
}

}  // namespace lw::ort
