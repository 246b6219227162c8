// Shapes and indices.
#include <algorithm>

#include "ir/expr.h"

namespace lw::ir {
namespace {

// Takes one from `allowance` for each atom that varies, and stops when none is left.
bool fits_allowance(const Expr& e, int& allowance) {
  constexpr int64_t kLargestCoefficient = int64_t{1} << 32U;
  for (const Term& term : e.terms()) {
    if (term.coefficient > kLargestCoefficient || term.coefficient < -kLargestCoefficient) return false;
    for (const AtomPtr& atom : term.factors) {
      if (!atom->varies) continue;
      if (--allowance < 0) return false;
      const auto fits = [&](const Expr& arg) { return fits_allowance(arg, allowance); };
      if (!atom->is_leaf() && !std::ranges::all_of(atom->args, fits)) return false;
    }
  }
  return true;
}

}  // namespace

Dims with(Dims dims, int axis, const Expr& replacement) {
  dims.at(axis) = replacement;
  return dims;
}

Expr product(std::span<const Expr> dims) {
  Expr result = 1;
  for (const Expr& dim : dims) result = result * dim;
  return result;
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

std::optional<std::vector<int64_t>> constant_shape(std::span<const Expr> dims) {
  std::vector<int64_t> shape;
  for (const Expr& dim : dims) {
    if (!dim.constant()) return std::nullopt;
    shape.push_back(dim.constant_term());
  }
  return shape;
}

std::vector<int64_t> evaluate(std::span<const Expr> dims, std::span<const int64_t> sizes) {
  std::vector<int64_t> shape;
  shape.reserve(dims.size());
  for (const Expr& dim : dims) shape.push_back(evaluate(dim, sizes));
  return shape;
}

Dims loop_index(std::span<const Expr> shape, int first_id) {
  Dims index;
  for (const Expr& extent : shape) {
    const int id = first_id + static_cast<int>(index.size());
    index.push_back(extent == 1 ? Expr(0) : Expr::variable(id, extent));
  }
  return index;
}

bool is_intricate(std::span<const Expr> index) {
  int allowance = 128;
  return !std::ranges::all_of(index, [&](const Expr& e) { return fits_allowance(e, allowance); });
}

Expr flatten_index(std::span<const Expr> index, std::span<const Expr> shape) {
  Expr position;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

Dims unflatten_index(const Expr& position, std::span<const Expr> shape) {
  Dims index(shape.size());
  Expr outer;  // the position within the axes before this one
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const Expr through_axis = floor_div(position, product(shape.subspan(axis + 1)));
    index[axis] = through_axis - outer * shape[axis];
    outer = through_axis;
  }
  return index;
}

}  // namespace lw::ir
