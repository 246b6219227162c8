// The constants that a device holds for a plan.
#pragma once

#include <functional>

#include "plan/plan.h"

namespace lw::plan {

// How a weight's elements differ from float32 values, from the least loss to the most.
enum class Rounding : uint8_t { None, PackedTf32, Tf32, Float16, BFloat16 };

constexpr bool is_tf32(Rounding rounding) { return rounding == Rounding::PackedTf32 || rounding == Rounding::Tf32; }

struct Weight {
  BufferId buffer = 0;
  DType dtype = DType::Float32;  // not the buffer's, if this is the copy of a bias that a library wants
  Rounding rounding = Rounding::None;
  size_t bytes = 0;
  std::string key;  // equal for weights with equal bytes and layouts, in any plans
};

// Sets each constant's Buffer::key.
void set_constant_keys(Plan& plan);

// Without its packed plan's. Two may have the same key.
std::vector<Weight> weights_of(const Plan& plan);

// Computes these, and hands each over by its position as soon as it is ready: they never all exist at once on the host.
// It reads only the constants that they need. A weight that the model file holds may be unaligned.
void prepare_weights(const Plan& plan, std::span<const Weight> weights,
                     const std::function<void(size_t, const Tensor&)>& take);

}  // namespace lw::plan
