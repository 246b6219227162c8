// Decides which values are kept in memory. Every other value is computed inside the kernel that needs it.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "plan/layout.h"

namespace lw::plan {

// One kernel, named by the value that it stores. Its variables are the axes of that value, and one more, numbered
// by the rank, for columns that are not among them.
struct Group {
  std::optional<AxisOrder> order;  // where the order in memory is not free
  std::optional<ir::Value> gemm;   // the matmul or convolution whose epilogue this is

  // Each element is made from two neighbouring sums. Along `twin_axis`, two elements are made from the same two.
  bool takes_pairs = false;
  std::optional<int> twin_axis;

  // The columns that its reductions or its scan run over, if it has any.
  std::optional<ir::Expr> columns;
  AxisOrder column_axes;

  // The position of the current element among the columns.
  ir::Expr column_index(const ir::Dims& shape) const;
};

// For each value, its kernel; nothing for inputs, the file's constants and values that are not stored.
// Outputs are distinct, computed in each run, and no attention.
std::vector<std::optional<Group>> fuse(const ir::Graph& graph, const std::vector<bool>& is_constant);

// The index into a reduction's operand, for the element `index` of its result and a column.
ir::Dims reduced_index(const ir::Graph& graph, const ir::Node& reduction, ir::Dims index, const ir::Expr& column);

}  // namespace lw::plan
