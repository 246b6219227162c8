#include "plan/footprint.h"

#include <algorithm>
#include <unordered_set>

#include "plan/weights.h"

namespace lw::plan {

size_t distinct_weight_bytes(std::vector<const Plan*> plans) {
  std::unordered_set<std::string> keys;
  size_t bytes = 0;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i]->packed) plans.push_back(plans[i]->packed.get());
    for (const Weight& weight : weights_of(*plans[i])) {
      if (keys.insert(weight.key).second) bytes += aligned_size(weight.bytes);
    }
  }
  return bytes;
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
