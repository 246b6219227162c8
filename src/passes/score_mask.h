// Finds what masks an attention's scores by what the score function computes, however it is spelt.
#pragma once

#include "ir/builder.h"

namespace lw::passes {

// The variables of a score function.
constexpr int kHeadAxis = 1;
constexpr int kQueryAxis = 2;
constexpr int kKeyAxis = 3;

// A score function over [batch, heads, queries, keys]. Its loads name values of a Builder.
struct Score {
  ir::Body body;
  std::vector<ir::Value> operands;
  ir::Dims shape;

  // The value of instruction `id` at `index`.
  ir::Scalar inline_into(ir::MapBuilder& m, const ir::Dims& index, int id, std::optional<ir::Scalar> mask = {}) const;
  ir::Scalar inline_into(ir::MapBuilder& m) const { return inline_into(m, ir::loop_index(shape), body.size() - 1); }

  // For each instruction, whether its value differs along the axis.
  std::vector<bool> varies_along(int axis) const;
};

// Where a band around the query, a term of the key's alone or both hide scores, the same function with an Op::Unmasked
// that chooses a form without them. Hidden is taken to be lower than any product or bias that has digits left.
std::optional<Score> with_mask_marked(const ir::Builder& b, const Score& score, DType product_type);

}  // namespace lw::passes
