#include "plan/windows.h"

#include <algorithm>

#include "ir/body_builder.h"
#include "plan/access_order.h"

namespace lw::plan {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Op;
using ir::Scalar;

// The map is unrolled.
constexpr int64_t kMostTaps = 128;

int reduction_in(const ir::Body& body) {
  return static_cast<int>(std::ranges::find(body.instructions, Op::Reduce, &ir::Instruction::op) -
                          body.instructions.begin());
}

// Whether the next window starts with an element of this one, or with the same weight.
bool overlaps_the_next(const Kernel& kernel, const Dims& axes) {
  const size_t sliding = axes.size() - 2;
  const Dims first = ir::loop_index(ir::with(axes, sliding, axes[sliding] - 1));
  const Expr row = flatten_index(first, axes);
  return std::ranges::any_of(kernel.body.instructions, [&](const ir::Instruction& in) {
    if (in.op != Op::Load || !in.uses_variable(kRow) || !in.uses_variable(kColumn)) return false;
    const Expr next = substitute_variables(in.index[0], Dims{row + axes.back(), 0});
    for (int64_t tap = 0; tap < kernel.columns.constant_term(); ++tap) {
      if (substitute_variables(in.index[0], Dims{row, tap}) == next) return true;
    }
    return false;
  });
}

// A block's threads take few channels of many lines, so that its cache serves the windows above and below.
int64_t channels_side_by_side(int64_t channels) {
  constexpr int64_t kLeast = 32;
  constexpr int64_t kMostLanes = 8;
  for (int64_t count = kLeast; count < channels; count += kMostLanes) {
    if (channels % count == 0) return count;
  }
  return channels;
}

}  // namespace

Expr WindowGrid::strips(const Kernel& reduction, int length) const {
  return floor_div(reduction.rows, width) * divide_up(width, length);
}

std::optional<WindowGrid> find_windows(const Kernel& kernel) {
  if (std::ranges::count(kernel.body.instructions, Op::Reduce, &ir::Instruction::op) != 1 || kernel.is_ragged ||
      !kernel.stores_once_a_row() || kernel.column_values().back() ||
      kernel.columns.constant().value_or(INT64_MAX) > kMostTaps)
    return std::nullopt;
  const Dims axes = row_axes(kernel);
  const auto from_the_end = [&](size_t i) { return i < axes.size() ? axes[axes.size() - 1 - i].constant() : 1; };
  const WindowGrid grid{from_the_end(2).value_or(1), from_the_end(1).value_or(1), from_the_end(0).value_or(0)};
  return grid.width > 1 && grid.channels > 0 && overlaps_the_next(kernel, axes) ? std::optional(grid) : std::nullopt;
}

Kernel in_strips(const Kernel& reduction, const WindowGrid& grid, int length) {
  // With a variable for each axis the divisions are gone, and equal places have equal formulas.
  const Expr images = floor_div(reduction.rows, grid.height * grid.width * grid.channels);
  const Dims shape{images, grid.height, grid.width, grid.channels, reduction.columns};
  const Dims axes = ir::loop_index(shape);
  const Kernel window = reduction.reindexed(
      reduction.rows, reduction.columns, {flatten_index(std::span(axes).first(4), std::span(shape).first(4)), axes[4]});

  Kernel map{.rows = 1, .columns = grid.strips(reduction, length), .output = reduction.output};
  const int64_t together = channels_side_by_side(grid.channels);
  const Dims at = unflatten_index(map.index()[kColumn], Dims{images, divide_up(grid.width, length),
                                                             grid.channels / together, grid.height, together});
  const Expr start = grid.width % length == 0 ? at[1] * length : min(at[1] * length, grid.width - length);
  const auto place = [&](int i, int64_t tap) { return Dims{at[0], at[3], start + i, at[2] * together + at[4], tap}; };

  const int id = reduction_in(window.body);
  const ir::Instruction& reduce = window.body[id];
  const auto combine = static_cast<Op>(reduce.target);
  const ir::Body term = window.body.up_to(reduce.args[0]);
  ir::BodyBuilder builder;
  std::vector<Scalar> results(length, builder.constant(identity_of(combine, reduce.type), reduce.type));
  for (int64_t tap = 0; tap < window.columns.constant_term(); ++tap) {
    for (int i = 0; i < length; ++i)
      results[i] = builder.binary(combine, results[i], builder.inline_body(term, place(i, tap), window.reads));
  }

  // What follows the reduction loads its total, as one more operand.
  const auto total = static_cast<int>(window.reads.size());
  ir::Body rest = window.body;
  rest.instructions[id] = {.op = Op::Load, .type = reduce.type, .target = total};
  const std::vector<DType> types = rest.operand_types(total + 1);
  for (int i = 0; i < length; ++i) {
    const auto load = [&](int operand, const Dims& index, std::optional<Scalar> mask) {
      return operand == total ? results[i] : builder.load_operand(window.reads[operand], types[operand], index, mask);
    };
    results[i] = builder.inline_body(rest, place(i, 0), load, {}, window.reads);
    const Expr position = substitute_variables(window.position, place(i, 0));
    if (i == 0) map.position = position;
    if (i > 0) results[0] = builder.store_operand(map.output, position, results[i], results[0]);
  }
  map.body = builder.finish(results[0], map.reads);
  return map;
}

}  // namespace lw::plan
