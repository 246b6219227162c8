// Moves the rows of matmuls' weights, which are constants or weights in blocks.
#pragma once

#include "passes/rewriter.h"

namespace lw::passes {

// Only rows of the same form can be joined.
struct WeightForm {
  int64_t bits = 0;  // 0 for constants
  int64_t block = 0;
  std::optional<DType> zeros;

  auto operator<=>(const WeightForm&) const = default;
};

// Nothing for a node that is no matmul by weights.
std::optional<WeightForm> weight_form(const ir::Graph& graph, const Rewriter& rewriter, ir::Value matmul);

// It gets a [1, 1, rows, width] for each matmul, and gives rows of that width under any axes. It must join tensors,
// since a view of codes would become part of their formula.
using ArrangeRows = std::function<ir::Value(const std::vector<ir::Value>&)>;

// A right operand, from the weights of matmuls that have the same form and K.
ir::Value arranged_weights(const ir::Graph& graph, Rewriter& rewriter, std::span<const ir::Value> matmuls,
                           const ArrangeRows& arrange);

}  // namespace lw::passes
