#include "plan/footprint.h"

#include <algorithm>

#include "plan/library_epilogue.h"

namespace lw::plan {

size_t own_weight_bytes(const Plan& plan) {
  size_t bytes = 0;
  for (const BufferId weight : plan.weights()) bytes += aligned_size(plan.bytes_of(weight));
  for (const auto& [bias, type] : converted_biases(plan)) {
    if (!plan.buffers[bias].borrowed) bytes += aligned_size(plan.buffers[bias].count.constant_term() * size_of(type));
  }
  return in_whole_pages(bytes);
}

size_t weight_bytes(const Plan& plan) {
  return own_weight_bytes(plan) + (plan.packed ? own_weight_bytes(*plan.packed) : 0);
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
