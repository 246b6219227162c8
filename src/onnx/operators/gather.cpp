// Operators that read at indices from a tensor.
#include "onnx/operators/indices.h"

namespace lw::onnx {

Value indices_input(const Builder& b, Call& call) {
  const Value indices = call.input(1);
  if (!is_signed_integer(b.dtype(indices))) {
    fail(ErrorKind::InvalidModel, "its indices are {}; expected int32 or int64", name_of(b.dtype(indices)));
  }
  return indices;
}

void require_indices_within(Builder& b, const Dims& shape, const Dims& data_shape, int axis) {
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (other == axis) continue;
    b.require(less_equal(shape[other], data_shape[other]),
              text("on axis {}, the indices have size {{}} and the data only {{}}", other),
              {shape[other], data_shape[other]});
  }
  require_readable(b, data_shape[axis], shape);
}

namespace {

Value lower_gather(Builder& b, Call& call) {
  const Value table = call.input(0);
  const Value indices = indices_input(b, call);
  return gather(b, table, indices, to_axis(call.integer("axis", 0), b.rank(table)), call.input_name(1));
}

Value lower_gather_elements(Builder& b, Call& call) {
  const Value table = call.input(0);
  const Value indices = indices_input(b, call);
  const Dims table_shape = b.shape(table);
  const Dims shape = shape_of_rank(b, indices, "the tensor of indices", b.rank(table), b.rank(table));
  const int axis = to_axis(call.integer("axis", 0), b.rank(table));
  require_indices_within(b, shape, table_shape, axis);
  const int check = add_gather_check(b, table, indices, axis, shape, call.input_name(1));
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    return m.load(table, with(index, axis, m.checked_index(m.load(indices, index), table_shape[axis], check)));
  });
}

Value lower_gather_nd(Builder& b, Call& call) {
  const Value table = call.input(0);
  const Value indices = indices_input(b, call);
  const Dims table_shape = b.shape(table);
  const Dims indices_shape = shape_of_rank(b, indices, "the tensor of indices", 1);
  const int outer = b.rank(indices) - 1;
  const int64_t batch = call.integer("batch_dims", 0);
  const std::optional<int64_t> depth = indices_shape.back().constant();
  if (!depth) fail(ErrorKind::Unsupported, "the last axis of its indices must have a fixed size");
  if (batch < 0 || batch > outer || *depth > b.rank(table) - batch) {
    fail(ErrorKind::InvalidModel, "indices of shape {} with batch_dims = {} do not fit data of shape {}",
         b.format(indices_shape), batch, b.format(table_shape));
  }
  // As in ONNX Runtime, one table may serve the whole batch.
  const bool is_shared = ir::product(part(table_shape, 0, batch)) == 1;
  for (int axis = 0; axis < batch && !is_shared; ++axis)
    require_equal(b, "a batch size", indices_shape[axis], table_shape[axis]);

  const Dims shape = joined({part(indices_shape, 0, outer), part(table_shape, batch + *depth)});
  const Dims extents = part(table_shape, batch, batch + *depth);
  std::vector<int> checks;
  for (const Expr& extent : extents) {
    require_readable(b, extent, shape);
    checks.push_back(b.add_check(call.input_name(1), extent));
  }
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    Dims source = is_shared ? Dims(batch) : part(index, 0, batch);
    for (int64_t i = 0; i < *depth; ++i) {
      source.push_back(m.checked_index(m.load(indices, joined({part(index, 0, outer), {i}})), extents[i], checks[i]));
    }
    return m.load(table, joined({source, part(index, outer)}));
  });
}

Value lower_one_hot(Builder& b, Call& call) {
  const Value indices = call.input(0);
  const Dims depth = call.sizes_input(1, "depth");
  const Value values = call.input(2);
  check_count("depth", depth.size(), 1);
  require_sizes(b, depth);
  require_equal(b, "the length of values", shape_of_rank(b, values, "values", 1, 1)[0], 2);
  const int axis = to_axis(call.integer("axis", -1), b.rank(indices) + 1);
  const Dims in = b.shape(indices);
  return b.map(joined({part(in, 0, axis), depth, part(in, axis)}), [&](MapBuilder& m, const Dims& index) {
    const Scalar given = cast(m.load(indices, joined({part(index, 0, axis), part(index, axis + 1)})), DType::Int64);
    const Scalar is_hot = apply(Op::Or, apply(Op::Equal, given, m.index(index[axis])),
                                apply(Op::Equal, given, m.index(index[axis] - depth[0])));
    return select(is_hot, m.load(values, {1}), m.load(values, {0}));
  });
}

Value lower_reverse_sequence(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = shape_of_rank(b, x, "the input", 2);
  const std::vector<int> axes = to_axes({call.integer("batch_axis", 1), call.integer("time_axis", 0)}, 2);
  const Value lengths = indices_input(b, call);
  require_equal(b, "the number of lengths", shape_of_rank(b, lengths, "sequence_lens", 1, 1)[0], shape[axes[0]]);
  const Expr& steps = shape[axes[1]];
  const int check = b.add_check(text("the length {{}} in \"{}\" is out of range", call.input_name(1)));
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar given = cast(m.load(lengths, {index[axes[0]]}), DType::Int64);
    const Scalar fits = apply(Op::And, apply(Op::LessEqual, 0.0, given), apply(Op::LessEqual, given, m.index(steps)));
    const Scalar length = m.checked(given, fits, check, given);
    const Scalar step = m.index(index[axes[1]]);
    const Scalar source = select(apply(Op::Less, step, length), length - step - 1.0, step);
    return m.load(x, with(index, axes[1], m.checked_index(source, steps, MapBuilder::kUnreported)));
  });
}

constexpr Operator kGatherOperators[] = {
    {"Gather", lower_gather},  {"GatherElements", lower_gather_elements},   {"GatherND", lower_gather_nd},
    {"OneHot", lower_one_hot}, {"ReverseSequence", lower_reverse_sequence},
};

}  // namespace

Family gather_operators() { return kGatherOperators; }

}  // namespace lw::onnx
