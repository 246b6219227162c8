#include "plan/footprint.h"

#include <algorithm>

namespace lw::plan {

size_t weight_bytes(const Plan& plan) {
  // Libraries take a bias in the type of the product's operands.
  std::vector<std::pair<BufferId, DType>> converted;
  for (const Step& step : plan.steps) {
    const auto* product = std::get_if<Product>(&step.work);
    if (product == nullptr) continue;
    const DType type = plan.buffers[product->left.buffer].dtype;
    for (const BufferId read : product->epilogue.reads) {
      const Buffer& buffer = plan.buffers[read];
      if (buffer.kind == BufferKind::Constant && buffer.dtype != type && buffer.count == product->shape[3] &&
          std::ranges::count(converted, std::pair(read, type)) == 0) {
        converted.emplace_back(read, type);
      }
    }
  }
  size_t bytes = 0;
  for (const BufferId weight : plan.weights()) bytes += aligned_size(plan.bytes_of(weight));
  for (const auto& [bias, type] : converted)
    bytes += aligned_size(plan.buffers[bias].count.constant_term() * size_of(type));
  return in_whole_pages(bytes);
}

ArenaNeed arena_need(const Plan& plan, std::span<const Tensor> inputs) {
  Sizes sizes = sizes_of(plan, inputs);
  const size_t whole = in_whole_pages(bind(plan, sizes).arena_bytes);
  const std::vector<int>& row_sizes = plan.batching.rows.sizes;
  const auto differs = [&](int id) { return sizes[id] != sizes[row_sizes[0]] || sizes[id] == 0; };
  if (std::ranges::any_of(row_sizes, differs)) return {whole, whole};
  for (const int id : row_sizes) sizes[id] = 1;
  return {whole, std::min(whole, in_whole_pages(bind(plan, sizes).arena_bytes))};
}

}  // namespace lw::plan
