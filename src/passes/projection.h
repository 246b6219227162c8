// A matmul by constant weights, with the work on each column that follows it.
#pragma once

#include "passes/rewriter.h"

namespace lw::passes {

// One instruction of a map: on the running value alone, or with a right operand that is the same in every row.
struct ColumnStep {
  ir::Op op = ir::Op::Add;
  DType type = DType::Float32;
  ir::Value map = 0;
  std::optional<int> operand;  // an instruction of that map
};

struct Projection {
  ir::Value matmul = 0;
  ir::Value result = 0;  // the matmul, or the last of its maps
  ir::Dims index;        // into the matmul, in the variables of `result`
  std::vector<ColumnStep> steps;
};

// A float's steps end at its bias, which the libraries can add too. An integer's go on through its zero points, scales
// and requantisation.
std::optional<Projection> match_projection(const ir::Graph& graph, std::span<const std::vector<ir::Value>> users,
                                           const Rewriter& rewriter, ir::Value matmul);

// The results of projections of one input, side by side. Nothing where their steps cannot be made the same.
std::optional<ir::Value> join_projections(const ir::Graph& graph, Rewriter& rewriter,
                                          std::span<const Projection> parts);

}  // namespace lw::passes
