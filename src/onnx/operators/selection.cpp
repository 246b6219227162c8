// Operators that choose elements by their values. Where data decides how many, the result is a buffer that is large
// enough for any, and a count.
#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/ordering.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

Value flattened(Builder& b, Value x) { return reshape(b, x, {product(b.shape(x))}); }

// x at a vector of positions along `axis`.
Value take(Builder& b, Value x, Value positions, int axis = 0) {
  const Dims shape = b.shape(x);
  return b.map(with(shape, axis, b.shape(positions)[0]), [&](MapBuilder& m, const Dims& index) {
    return m.load(x, with(index, axis, position_at(m, positions, {index[axis]}, shape[axis])));
  });
}

Value lower_top_k(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  const int axis = to_axis(call.integer("axis", -1), b.rank(x));
  const Dims k = call.opset() < 10 ? Dims{call.integer("k")} : call.sizes_input(1, "k");
  check_count("k", k.size(), 1);
  require_sizes(b, k);
  b.require(less_equal(k[0], shape[axis]), "k is {}, and the axis has only {} elements", {k[0], shape[axis]});
  call.ignore("sorted");  // it allows any order
  const Value positions = top_positions(b, x, axis, k[0], call.flag("largest", true));
  if (call.wants_output(1)) call.set_output(1, cast(b, positions, DType::Int64));
  return b.map(b.shape(positions), [&](MapBuilder& m, const Dims& index) {
    return m.load(x, with(index, axis, position_at(m, positions, index, shape[axis])));
  });
}

// The positions of the true elements where the model fixes them. Old exports write a range as NonZero of ones.
std::optional<Value> known_true_positions(Builder& b, Value flags) {
  const Dims shape = b.shape(flags);
  MapBuilder probe(b);
  if (probe.as_expr(probe.load(flags, ir::loop_index(shape))) == Expr(1)) {
    return b.map(shape, [](MapBuilder& m, const Dims& index) { return m.index(index[0]); });
  }
  const std::optional<Tensor> known = b.known_tensor(flags);
  if (!known) return std::nullopt;
  Dims positions;
  for (int64_t i = 0; i < known->count(); ++i) {
    if (ir::load_element(known->data, DType::Bool, i).integer != 0) positions.emplace_back(i);
  }
  return integers(b, positions, {std::ssize(positions)});
}

// The positions of a vector's true elements, which become `axis` of output 0.
Value true_positions(Builder& b, Call& call, Value flags, int axis) {
  if (const std::optional<Value> known = known_true_positions(b, flags)) return *known;
  const ir::Selection selection = select_true(b, flags);
  call.set_count(0, axis, selection.count);
  return selection.positions;
}

Value lower_non_zero(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.rank(x) == 0 ? Dims{1} : b.shape(x);
  const Value positions = true_positions(b, call, cast(b, flattened(b, x), DType::Bool), 1);
  return b.map({std::ssize(shape), b.shape(positions)[0]}, [&](MapBuilder& m, const Dims& index) {
    return m.pick(index[0], unflatten_index(position_at(m, positions, {index[1]}, product(shape)), shape));
  });
}

Value lower_compress(Builder& b, Call& call) {
  const Value x = call.has("axis") ? call.input(0) : flattened(b, call.input(0));
  const int axis = to_axis(call.integer("axis", 0), b.rank(x));
  const Value condition = flattened(b, call.input(1));
  const Expr length = min(b.shape(condition)[0], b.shape(x)[axis]);
  const Value flags = cast(b, slice(b, condition, 0, 0, length), DType::Bool);
  return take(b, x, true_positions(b, call, flags, axis), axis);
}

Value lower_unique(Builder& b, Call& call) {
  if (call.has("axis") && b.rank(call.input(0)) != 1) fail(ErrorKind::Unsupported, "only a vector can have an axis");
  to_axis(call.integer("axis", 0), 1);
  const Value x = flattened(b, call.input(0));
  const Expr n = b.shape(x)[0];
  const Value order = top_positions(b, x, 0, n, false);
  const Value sorted = take(b, x, order);
  const Value is_first = b.map({n}, [&](MapBuilder& m, const Dims& i) {
    const Scalar previous = m.load(sorted, {max(i[0] - 1, 0)});
    Scalar repeats = apply(Op::Equal, m.load(sorted, i), previous);
    // NaN sorts last, and counts once, as in NumPy.
    if (is_float(previous.type())) repeats = apply(Op::Or, repeats, apply(Op::IsNan, previous));
    return apply(Op::Or, m.condition(equal(i[0], 0)), apply(Op::Not, repeats));
  });

  // By group of equal elements, in ascending order.
  const ir::Selection starts = select_true(b, is_first);
  const auto or_end = [&](MapBuilder& m, Value positions, const Expr& group) {
    const Scalar position = cast(m.load(positions, {min(group, n - 1)}), DType::Int64);
    return select(apply(Op::Less, m.index(group), m.load(starts.count, {})), position, m.index(n));
  };
  const Value first_seen = take(b, order, starts.positions);
  Value firsts = b.map({n}, [&](MapBuilder& m, const Dims& i) { return or_end(m, first_seen, i[0]); });
  Value counts = b.map({n}, [&](MapBuilder& m, const Dims& i) {
    return or_end(m, starts.positions, i[0] + 1) - or_end(m, starts.positions, i[0]);
  });

  // The order of a permutation is its inverse.
  const auto inverse_of = [&](Value permutation) { return top_positions(b, permutation, 0, n, false); };
  const Value ordinals = scan(b, Op::Add, cast(b, is_first, DType::Int32), 0);
  Value groups = take(b, binary(b, Op::Sub, ordinals, fill(b, {}, 1, DType::Int32)), inverse_of(order));
  if (!call.flag("sorted", true)) {
    const Value by_appearance = top_positions(b, firsts, 0, n, false);
    firsts = take(b, firsts, by_appearance);
    counts = take(b, counts, by_appearance);
    groups = take(b, inverse_of(by_appearance), groups);
  }
  if (call.wants_output(2)) call.set_output(2, cast(b, groups, DType::Int64));
  for (const auto& [output, value] : {std::pair(1, firsts), std::pair(3, counts)}) {
    if (!call.wants_output(output)) continue;
    call.set_output(output, value);
    call.set_count(output, 0, starts.count);
  }
  call.set_count(0, 0, starts.count);
  return take(b, x, firsts);
}

// Each box as its low corner and then its high one.
Value corners_of(Builder& b, Value boxes, bool is_centred) {
  return b.map(b.shape(boxes), [&](MapBuilder& m, const Dims& index) {
    const Scalar first = m.load(boxes, with(index, 2, mod(index[2], 2)));
    const Scalar second = m.load(boxes, with(index, 2, mod(index[2], 2) + 2));
    const Scalar is_low = m.condition(less(index[2], 2));
    return is_centred ? select(is_low, first - second * 0.5, first + second * 0.5)
                      : select(is_low, apply(Op::Min, first, second), apply(Op::Max, first, second));
  });
}

std::optional<Value> threshold_input(Builder& b, Call& call, size_t position, std::string_view what) {
  if (!call.has_input(position)) return std::nullopt;
  return cast(b, as_scalar(b, call.input(position), what), DType::Float32);
}

Value checked_overlap(Builder& b, Value threshold) {
  if (const std::optional<Tensor> known = b.known_tensor(threshold)) {
    const double value = ir::load_element(known->data, DType::Float32, 0).real;
    if (value >= 0 && value <= 1) return threshold;
    fail(ErrorKind::InvalidModel, "iou_threshold is {}; expected 0 to 1", value);
  }
  const int check = b.add_check("iou_threshold is out of range; expected 0 to 1");
  return ir::elementwise(b, {threshold}, [&](Scalars in) {
    const Scalar fits = apply(Op::And, apply(Op::LessEqual, 0.0, in[0]), apply(Op::LessEqual, in[0], 1.0));
    return in[0].builder->checked(in[0], fits, check);
  });
}

Value lower_non_max_suppression(Builder& b, Call& call) {
  const Value boxes = cast(b, call.input(0), DType::Float32);
  const Value scores = cast(b, call.input(1), DType::Float32);
  const Dims given = shape_of_rank(b, boxes, "the tensor of boxes", 3, 3);
  const Dims shape = shape_of_rank(b, scores, "the tensor of scores", 3, 3);
  require_equal(b, "the batch size of the boxes", given[0], shape[0]);
  require_equal(b, "the number of boxes", given[1], shape[2]);
  require_equal(b, "the last size of the boxes", given[2], 4);
  const Value fitted = b.map({shape[0], shape[2], 4}, [&](MapBuilder& m, const Dims& i) { return m.load(boxes, i); });

  // A limit from data cuts a longer result short, since no box depends on those after it.
  const Value limit =
      call.has_input(2) ? as_scalar(b, call.input(2), "max_output_boxes_per_class") : fill(b, {}, 0, DType::Int64);
  Expr most = shape[2];
  if (const std::optional<Dims> known = b.known_integers(limit)) {
    const std::optional<int64_t> number = known->at(0).constant();
    most = min(most, number ? std::clamp<int64_t>(*number, 0, ir::kLargestCount) : max(known->at(0), 0));
  }
  const Value overlap =
      checked_overlap(b, threshold_input(b, call, 3, "iou_threshold").value_or(fill(b, {}, 0, DType::Float32)));
  const Value kept = suppress(b, corners_of(b, fitted, call.flag("center_point_box")), scores, most, overlap,
                              threshold_input(b, call, 4, "score_threshold"));

  const Dims slots = b.shape(kept);
  const Value is_kept = b.map(slots, [&](MapBuilder& m, const Dims& index) {
    return apply(Op::And, apply(Op::LessEqual, 0.0, m.load(kept, index)),
                 apply(Op::Less, m.index(index[2]), cast(m.load(limit, {}), DType::Int64)));
  });
  const Value positions = true_positions(b, call, flattened(b, is_kept), 0);
  return b.map({b.shape(positions)[0], 3}, [&](MapBuilder& m, const Dims& index) {
    const Dims slot = unflatten_index(position_at(m, positions, {index[0]}, product(slots)), slots);
    return select(m.condition(less(index[1], 2)), m.pick(index[1], part(slot, 0, 2)),
                  cast(m.load(kept, slot), DType::Int64));
  });
}

constexpr Operator kSelectionOperators[] = {
    {"Compress", lower_compress}, {"NonMaxSuppression", lower_non_max_suppression},
    {"NonZero", lower_non_zero},  {"TopK", lower_top_k},
    {"Unique", lower_unique},
};

}  // namespace

Family selection_operators() { return kSelectionOperators; }

}  // namespace lw::onnx
