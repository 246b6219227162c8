#include "plan/access_order.h"

#include <algorithm>

#include "plan/layout.h"

namespace lw::plan {
namespace {

using ir::Dims;
using ir::Expr;

// The variables from here on stand for the axes of the columns.
constexpr int kFirstAxis = 2;

// Where the largest tensor is read, of those that `is_wanted`.
std::optional<Expr> largest_read(const Plan& plan, const Kernel& kernel,
                                 const std::function<bool(const Expr&)>& is_wanted) {
  std::optional<Expr> position;
  double largest = 0;
  for (const ir::Instruction& in : kernel.body.instructions) {
    if (in.op != ir::Op::Load || !in.uses_variable(kColumn)) continue;
    const double count = estimate(plan.buffers[kernel.reads[in.target]].count);
    if (count <= largest || !is_wanted(in.index[0])) continue;
    largest = count;
    position = in.index[0];
  }
  return position;
}

std::optional<Expr> main_read(const Plan& plan, const Kernel& kernel) {
  return largest_read(plan, kernel, [&](const Expr& at) { return kernel.rows == 1 || at.uses_variable(kRow); });
}

// The divisions of a variable say where one axis ends and the next begins.
Dims axes_in(std::span<const Expr> formulas, const Expr& variable, const Expr& extent) {
  Dims divisors;
  for (const Expr& formula : formulas) {
    formula.contains([&](const ir::Atom& atom) {
      if (atom.kind == ir::AtomKind::FloorDiv && atom.args[0] == variable) divisors.push_back(atom.args[1]);
      return false;
    });
  }
  std::ranges::sort(divisors, std::greater(), estimate);
  Dims axes{extent};
  for (const Expr& divisor : divisors) {
    const std::optional<Expr> outer = exact_div(axes.back(), divisor);
    if (!outer || *outer == 1) continue;
    axes.back() = *outer;
    axes.push_back(divisor);
  }
  return axes;
}

Dims axes_in(const Expr& position, const Kernel& kernel) {
  return axes_in({&position, 1}, kernel.index()[kColumn], kernel.columns);
}

std::vector<double> strides_along(const Dims& axes, const Expr& position, const Kernel& kernel) {
  const Dims index{kernel.index()[kRow], flatten_index(ir::loop_index(axes, kFirstAxis), axes)};
  const Expr by_axes = substitute_variables(position, index);
  std::vector<double> strides;
  for (const Expr& size : axes)
    strides.push_back(estimate_stride(by_axes, kFirstAxis + static_cast<int>(strides.size()), size));
  return strides;
}

int64_t count_over_columns(const Kernel& kernel) {
  return std::ranges::count_if(kernel.body.instructions, [](const ir::Instruction& in) {
    return in.op == ir::Op::Reduce || in.op == ir::Op::Scan;
  });
}

}  // namespace

bool has_contiguous_rows(const Plan& plan, const Kernel& kernel) {
  constexpr double kWarp = 32;
  const std::optional<Expr> position = main_read(plan, kernel);
  if (!position || kernel.rows == 1) return true;
  const double across = estimate_stride(*position, kRow, kernel.rows);
  if (estimate_stride(*position, kColumn, kernel.columns) >= across) return false;
  // A group of channels is a short run, with the next row's right after it.
  const Dims axes = axes_in(*position, kernel);
  return axes.size() == 1 || estimate(axes.back()) >= kWarp || estimate(axes.back()) != across ||
         estimate(kernel.columns) <= kWarp * kWarp;
}

bool has_adjacent_columns(const Plan& plan, const Kernel& kernel) {
  const std::optional<Expr> position = main_read(plan, kernel);
  return !position || (estimate_stride(*position, kColumn, kernel.columns) == 1 &&
                       estimate_stride(*position, kRow, kernel.rows) != 1);
}

Dims column_axes(const Plan& plan, const Kernel& kernel) {
  return axes_in(main_read(plan, kernel).value_or(0), kernel);
}

Dims row_axes(const Kernel& kernel) {
  Dims formulas{kernel.position};
  for (const ir::Instruction& in : kernel.body.instructions)
    formulas.insert(formulas.end(), in.index.begin(), in.index.end());
  return axes_in(formulas, kernel.index()[kRow], kernel.rows);
}

Kernel in_memory_order(const Plan& plan, Kernel kernel) {
  const std::optional<Expr> position = main_read(plan, kernel);
  if (!position || kernel.has(ir::Op::Scan)) return kernel;
  const Dims axes = axes_in(*position, kernel);
  const auto order_of = [&](const Expr& at) {
    const std::vector<double> strides = strides_along(axes, at, kernel);
    AxisOrder order = row_major(axes.size());
    std::ranges::sort(order, {}, [&](int axis) { return std::pair(-strides[axis], axis); });
    return order;
  };
  const AxisOrder order = order_of(*position);
  if (order == row_major(axes.size()) || (!kernel.stores_once_a_row() && order_of(kernel.position) != order))
    return kernel;
  const Dims moved = unflatten_index(kernel.index()[kColumn], select_axes(axes, order));
  Dims index(axes.size());
  for (size_t i = 0; i < order.size(); ++i) index[order[i]] = moved[i];
  return kernel.reindexed(kernel.rows, kernel.columns, {kernel.index()[kRow], flatten_index(index, axes)});
}

std::optional<Kernel> as_transposition(const Plan& plan, const Kernel& map) {
  // Below this stride, a warp uses most of the memory that it touches.
  constexpr double kLeastStride = 8;
  constexpr double kLeastSide = 16;
  const auto is_strided = [&](const Expr& at) { return estimate_stride(at, kColumn, map.columns) >= kLeastStride; };
  const std::optional<Expr> position = largest_read(plan, map, is_strided);
  if (!position) return std::nullopt;
  const Dims axes = axes_in(*position, map);
  const std::vector<double> strides = strides_along(axes, *position, map);
  const auto dense = std::ranges::find_if(strides, [](double stride) { return stride >= 1 && stride <= 2; });
  if (dense == strides.end()) return std::nullopt;
  const auto first_column_axis = static_cast<size_t>(dense - strides.begin() + 1);
  const Expr rows = product(std::span(axes).first(first_column_axis));
  const Expr columns = product(std::span(axes).subspan(first_column_axis));
  if (estimate(rows) < kLeastSide || estimate(columns) < kLeastSide) return std::nullopt;
  const Dims shape{rows, columns};
  return map.reindexed(rows, columns, {0, flatten_index(ir::loop_index(shape), shape)});
}

Kernel specialised(const Plan& plan, const Kernel& kernel, std::span<const int64_t> sizes) {
  const ir::Substitution fix = [&](const ir::Atom& atom) -> std::optional<Expr> {
    if (atom.kind == ir::AtomKind::Variable) return Expr::variable(atom.id, substitute(atom.args[0], fix));
    if (atom.kind == ir::AtomKind::Data) return Expr::data(atom.id, substitute(atom.args[0], fix));
    if (std::ranges::count(plan.batching.sizes, atom.id) > 0) return std::nullopt;
    return sizes[atom.id];
  };
  Kernel fixed = kernel;
  for (Expr* e : {&fixed.rows, &fixed.columns, &fixed.position}) *e = substitute(*e, fix);
  for (ir::Instruction& in : fixed.body.instructions) {
    for (Expr& e : in.index) e = substitute(e, fix);
  }
  return fixed.reindexed(fixed.rows, fixed.columns, fixed.index());
}

std::optional<Buffer> partials_for(const Plan& plan, const Kernel& kernel) {
  constexpr int64_t kShortestSlice = 128;
  constexpr int64_t kMostPartials = int64_t{1} << 17U;
  const int64_t longest_whole = !has_contiguous_rows(plan, kernel) ? 512 : kernel.has(ir::Op::Scan) ? 2048 : 8192;
  if (kernel.columns.constant().value_or(INT64_MAX) <= longest_whole) return std::nullopt;
  const Expr each = min(min(kernel.rows, kMostPartials) * floor_div(kernel.columns, kShortestSlice), kMostPartials);
  return Buffer{.dtype = DType::UInt64,
                .count = less(longest_whole, kernel.columns) * each * count_over_columns(kernel)};
}

int64_t most_slices(const Plan& plan, const Kernel& kernel, std::span<const int64_t> sizes) {
  const int64_t each = evaluate(kernel.rows, sizes) * count_over_columns(kernel);
  if (!kernel.scratch || each == 0) return 1;
  return std::max<int64_t>(evaluate(plan.buffers[*kernel.scratch].count, sizes) / each, 1);
}

}  // namespace lw::plan
