// Operators that write at indices from a tensor.
#include "ir/ordering.h"
#include "onnx/operators/indices.h"

namespace lw::onnx {
namespace {

struct Operands {
  Value data;
  Value indices;
  Value updates;
  std::optional<Op> combine;
};

Operands operands_of(const Builder& b, Call& call) {
  Operands in{call.input(0), indices_input(b, call), call.input(2)};
  if (b.dtype(in.updates) != b.dtype(in.data)) {
    fail(ErrorKind::InvalidModel, "its updates are {} and its data is {}", name_of(b.dtype(in.updates)),
         name_of(b.dtype(in.data)));
  }
  const bool is_bool = b.dtype(in.data) == DType::Bool;
  const std::string_view reduction = call.choice("reduction", {"none", "add", "mul", "min", "max"});
  if (reduction == "add") in.combine = is_bool ? Op::Max : Op::Add;
  if (reduction == "mul") in.combine = is_bool ? Op::Min : Op::Mul;
  if (reduction == "min") in.combine = Op::Min;
  if (reduction == "max") in.combine = Op::Max;
  return in;
}

void require_shape(Builder& b, Value updates, const Dims& expected) {
  const auto rank = static_cast<int>(expected.size());
  const Dims shape = shape_of_rank(b, updates, "the tensor of updates", rank, rank);
  for (int axis = 0; axis < rank; ++axis) require_equal(b, "a size of the updates", shape[axis], expected[axis]);
}

// The data's axes before `first` become the rows, those from `end` on the width, and the targets count the rest.
Value scatter_between(Builder& b, const Operands& in, size_t first, size_t end, Value targets, Value updates) {
  const Dims shape = b.shape(in.data);
  const Expr rows = product(part(shape, 0, first));
  const Expr width = product(part(shape, end));
  const Expr count = product(part(b.shape(targets), first));
  const DType dtype = b.dtype(in.data);
  const DType number = dtype == DType::Bool && in.combine ? DType::UInt8 : dtype;
  const Value data = reshape(b, cast(b, in.data, number), {rows, product(part(shape, first, end)), width});
  const Value result = ir::scatter(b, data, reshape(b, targets, {rows, count}),
                                   reshape(b, cast(b, updates, number), {rows, count, width}), in.combine);
  return cast(b, reshape(b, result, shape), dtype);
}

// The first of the last axes along which whole slices move together, as they do where the indices are expanded.
int first_whole_axis(const Builder& b, const Operands& in, int axis) {
  const ir::Node& indices = b[in.indices];
  const auto is_whole = [&](int other) {
    return indices.shape[other] == b[in.data].shape[other] &&
           !indices.as<ir::Map>()->body.result().uses_variable(other);
  };
  int first = indices.rank();
  while (indices.is_view() && first > axis + 1 && is_whole(first - 1)) --first;
  return first;
}

Value lower_scatter_elements(Builder& b, Call& call) {
  const Operands in = operands_of(b, call);
  const Dims shape = b.shape(in.data);
  const int rank = b.rank(in.data);
  const Dims given = shape_of_rank(b, in.indices, "the tensor of indices", rank, rank);
  const int axis = to_axis(call.integer("axis", 0), rank);
  require_shape(b, in.updates, given);
  require_indices_within(b, given, shape, axis);
  const int check = b.add_check(call.input_name(1), shape[axis]);

  // Rows of the data that the indices do not reach get updates that are dropped.
  const Dims padded = joined({part(shape, 0, axis), part(given, axis)});
  const auto is_given = [&](MapBuilder& m, const Dims& index) {
    Expr inside = 1;
    for (int outer = 0; outer < axis; ++outer) inside = inside * less(index[outer], given[outer]);
    return m.condition(inside);
  };
  const int end = first_whole_axis(b, in, axis);
  const Value targets = b.map(part(padded, 0, end), [&](MapBuilder& m, const Dims& index) {
    Scalar mask = is_given(m, index);
    if (end < rank) mask = apply(Op::And, mask, m.condition(less(0, product(part(given, end)))));
    const Scalar chosen = m.load(in.indices, joined({index, Dims(rank - end)}), mask);
    const Dims at = with(index, axis, m.checked_index(chosen, shape[axis], check, mask));
    return cast(select(mask, m.index(flatten_index(part(at, axis), part(shape, axis, end))), m.index(-1)),
                DType::Int32);
  });
  const Value updates =
      b.map(padded, [&](MapBuilder& m, const Dims& index) { return m.load(in.updates, index, is_given(m, index)); });
  return scatter_between(b, in, axis, end, targets, updates);
}

// An element of a tensor of indices, through all the maps that make it.
Scalar composed(const Builder& b, MapBuilder& m, Value x, const Dims& index, std::optional<Scalar> mask, int& fuel) {
  const auto* map = b[x].as<ir::Map>();
  if (map == nullptr || is_intricate(index) || --fuel < 0) return m.load(x, index, mask);
  const auto load = [&](int operand, const Dims& at, std::optional<Scalar> where) {
    return composed(b, m, b[x].operands[operand], at, where, fuel);
  };
  return m.inline_body(map->body, index, load, mask);
}

// How far coordinate `axis` of each update's place is from the update's own, if that is the same for all.
std::optional<Expr> shift_along(const Builder& b, Value indices, const Dims& list, int64_t axis) {
  constexpr int kMostMaps = 32;
  constexpr int64_t kMostListed = 128;
  const auto shift_at = [&](const Dims& index) {
    MapBuilder m(b);
    int fuel = kMostMaps;
    const std::optional<Expr> at = m.as_expr(composed(b, m, indices, joined({index, {axis}}), {}, fuel));
    return at && !(*at - index[axis]).varies() ? std::optional(*at - index[axis]) : std::nullopt;
  };
  const int64_t count = product(list).constant().value_or(0);
  if (count == 0 || count > kMostListed) return shift_at(ir::loop_index(list));
  // So few have been folded into a constant.
  std::optional<Expr> shift = shift_at(Dims(list.size()));
  for (int64_t i = 1; i < count && shift; ++i) {
    if (shift_at(unflatten_index(Expr(i), list)) != shift) return std::nullopt;
  }
  return shift;
}

// Exporters write an assignment to a slice as a scatter to each of its elements. Gives the slice's corner.
std::optional<Dims> corner_of_slice(const Builder& b, Value indices, const Dims& list, const Dims& extents) {
  if (list.size() != extents.size()) return std::nullopt;
  Dims corner;
  for (int64_t axis = 0; axis < std::ssize(list); ++axis) {
    const std::optional<Expr> start = shift_along(b, indices, list, axis);
    if (!start || !provably_non_negative(*start) || !provably_non_negative(extents[axis] - *start - list[axis]))
      return std::nullopt;
    corner.push_back(*start);
  }
  return corner;
}

Value assign_to_slice(Builder& b, const Operands& in, const Dims& corner) {
  const Dims shape = b.shape(in.data);
  const Dims given = b.shape(in.updates);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    Dims at = index;
    Expr inside = 1;
    for (size_t axis = 0; axis < corner.size(); ++axis) {
      at[axis] = index[axis] - corner[axis];
      inside = inside * less_equal(0, at[axis]) * less(at[axis], given[axis]);
    }
    return select(m.condition(inside), m.load(in.updates, at, m.condition(inside)), m.load(in.data, index));
  });
}

Value lower_scatter_nd(Builder& b, Call& call) {
  const Operands in = operands_of(b, call);
  const Dims shape = b.shape(in.data);
  const Dims given = shape_of_rank(b, in.indices, "the tensor of indices", 1);
  const std::optional<int64_t> depth = given.back().constant();
  if (!depth) fail(ErrorKind::Unsupported, "the last axis of its indices must have a fixed size");
  if (*depth > b.rank(in.data)) {
    fail(ErrorKind::InvalidModel, "indices of shape {} do not fit data of shape {}", b.format(given), b.format(shape));
  }
  const Dims list = part(given, 0, given.size() - 1);
  const Dims extents = part(shape, 0, *depth);
  require_shape(b, in.updates, joined({list, part(shape, *depth)}));
  if (const auto corner = in.combine ? std::nullopt : corner_of_slice(b, in.indices, list, extents))
    return assign_to_slice(b, in, *corner);
  std::vector<int> checks;
  for (const Expr& extent : extents) {
    require_readable(b, extent, list);
    checks.push_back(b.add_check(call.input_name(1), extent));
  }
  const Value targets = b.map(list, [&](MapBuilder& m, const Dims& index) {
    Dims at;
    for (int64_t i = 0; i < *depth; ++i)
      at.push_back(m.checked_index(m.load(in.indices, joined({index, {i}})), extents[i], checks[i]));
    return cast(m.index(flatten_index(at, extents)), DType::Int32);
  });
  return scatter_between(b, in, 0, *depth, targets, in.updates);
}

constexpr Operator kScatterOperators[] = {
    {"Scatter", lower_scatter_elements},
    {"ScatterElements", lower_scatter_elements},
    {"ScatterND", lower_scatter_nd},
};

}  // namespace

Family scatter_operators() { return kScatterOperators; }

}  // namespace lw::onnx
