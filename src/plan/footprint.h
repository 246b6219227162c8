// The device memory that a plan takes. The devices charge their budget by these same figures.
#pragma once

#include "base/pages.h"
#include "plan/binding.h"

namespace lw::plan {

// What a store holds for these plans together, their packed plans included.
size_t distinct_weight_bytes(std::vector<const Plan*> plans);

// The same in whole pages, as it is charged.
inline size_t weight_bytes(std::span<const Plan* const> plans) {
  return in_whole_pages(distinct_weight_bytes({plans.begin(), plans.end()}));
}
inline size_t weight_bytes(const Plan& plan) { return weight_bytes(std::array{&plan}); }

struct ArenaNeed {
  size_t whole = 0;  // to run the request in one piece
  size_t least = 0;  // to run it at all: a row at a time, where it can be split
};

// In whole pages, for a request of these inputs, whose data is not read. Throws as `sizes_of` and `bind` do.
ArenaNeed arena_need(const Plan& plan, std::span<const Tensor> inputs);

}  // namespace lw::plan
