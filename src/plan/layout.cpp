#include "plan/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lw::plan {
namespace {

using ir::Atom;
using ir::AtomKind;
using ir::Expr;

// The value with one variable set, the others and data indices at 0. In floating point, which cannot overflow.
double estimate_at(const Expr& e, int variable, double value) {
  constexpr double kTypicalSize = 96;
  auto sum = static_cast<double>(e.constant_term());
  for (const ir::Term& term : e.terms()) {
    auto result = static_cast<double>(term.coefficient);
    for (const ir::AtomPtr& atom : term.factors) {
      const auto arg = [&](int i) { return estimate_at(atom->args[i], variable, value); };
      switch (atom->kind) {
        case AtomKind::Size: result *= kTypicalSize; break;
        case AtomKind::Variable: result *= atom->id == variable ? value : 0; break;
        case AtomKind::Data: result = 0; break;
        case AtomKind::FloorDiv: result *= std::floor(arg(0) / std::max(arg(1), 1.0)); break;
        case AtomKind::Min: result *= std::min(arg(0), arg(1)); break;
        case AtomKind::NonNegative:
          result *= arg(0) >= 0 ? 1 : 0;
          break;
          // A size that windows have shrunk is seldom as small as it is at the typical size.
        default: result *= std::max({arg(0), arg(1), atom->varies ? arg(0) : 4.0});
      }
    }
    sum += result;
  }
  return sum;
}

}  // namespace

AxisOrder row_major(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

ir::Dims select_axes(const ir::Dims& dims, const AxisOrder& order) {
  ir::Dims selected;
  for (const int axis : order) selected.push_back(dims[axis]);
  return selected;
}

Expr position_in(const AxisOrder& order, const ir::Dims& index, const ir::Dims& shape) {
  return flatten_index(select_axes(index, order), select_axes(shape, order));
}

double estimate(const Expr& size) { return estimate_at(size, -1, 0); }

double estimate_stride(const Expr& position, int variable, const Expr& extent) {
  // One step shows a plain stride; more are needed where neighbours read the same element, as in upsampling.
  for (const double steps : {1.0, std::clamp(estimate(extent) - 1, 1.0, 32.0)}) {
    const double moved = std::abs(estimate_at(position, variable, steps) - estimate(position));
    if (moved > 0) return moved / steps;
  }
  return 0;
}

AxisOrder order_following(const Expr& position, const ir::Dims& shape, AxisOrder axes) {
  std::vector<double> strides(shape.size());
  for (const int axis : axes) strides[axis] = estimate_stride(position, axis, shape[axis]);
  std::ranges::sort(axes, {}, [&](int axis) { return std::pair(-strides[axis], axis); });
  return axes;
}

std::optional<Affine> as_affine(const Expr& position, size_t rank) {
  Affine affine{0, ir::Dims(rank)};
  for (const ir::Summand& summand : group_by_varying(position)) {
    const Atom* atom = summand.varying.as_atom();
    if (summand.varying == 1) {
      affine.offset = summand.coefficient;
    } else if (atom != nullptr && atom->kind == AtomKind::Variable) {
      affine.strides[atom->id] = summand.coefficient;
    } else {
      return std::nullopt;
    }
  }
  return affine;
}

}  // namespace lw::plan
