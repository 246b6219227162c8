// How a tensor's axes are ordered in memory.
#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace lw::plan {

// The axes from outermost to innermost. An axis that is left out has stride 0.
using AxisOrder = std::vector<int>;

AxisOrder row_major(size_t rank);
ir::Dims select_axes(const ir::Dims& dims, const AxisOrder& order);

// Where the element at `index` lies in a dense buffer of this order.
ir::Expr position_in(const AxisOrder& order, const ir::Dims& index, const ir::Dims& shape);

// Estimates put a typical value for each free size. They steer choices of speed, and never a result.
double estimate(const ir::Expr& size);

// About how far `position` moves when the variable grows by one.
double estimate_stride(const ir::Expr& position, int variable, const ir::Expr& extent);

// The order in which `position`, an expression of the loop index of `shape`, walks memory most nearly in sequence.
AxisOrder order_following(const ir::Expr& position, const ir::Dims& shape, AxisOrder axes);

struct Affine {
  ir::Expr offset;
  ir::Dims strides;
};

// `position` as an offset plus a stride for each of the first `rank` variables, where it has that form.
std::optional<Affine> as_affine(const ir::Expr& position, size_t rank);

}  // namespace lw::plan
