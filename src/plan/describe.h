#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace lw::plan {

// For people: the plan's kernels, one a line, the size of its weights, and how it is batched.
struct Plan;
std::string describe(const Plan& plan);

// As `summarise`, with numbers for the free sizes.
struct Step;
std::string summarise_at(const Plan& plan, const Step& step, std::span<const int64_t> sizes);

}  // namespace lw::plan
