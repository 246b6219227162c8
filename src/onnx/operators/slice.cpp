// Cutting, joining and padding.
#include <algorithm>

#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

// Exporters write the limits of int32 or int64 for "as far as it goes".
constexpr int64_t kFar = std::numeric_limits<int32_t>::max();

// A bound of a slice as a position in [low, high].
Expr slice_bound(const Expr& bound, const Expr& extent, const Expr& low, const Expr& high) {
  if (const auto fixed = bound.constant()) {
    const int64_t far = std::max(kFar, extent.constant().value_or(0));
    if (*fixed >= far) return high;
    if (*fixed < -far || (*fixed == -kFar && far == kFar)) return min(low, high);
  }
  if (provably_non_negative(bound)) return min(bound, high);
  if (provably_non_negative(-1 - bound)) return min(max(bound + extent, low), high);
  return min(max(bound + less(bound, 0) * extent, low), high);
}

Value slice_axis(Builder& b, const Call& call, Value x, int axis, const Expr& start, const Expr& end, int64_t step) {
  if (step == 0) fail(ErrorKind::InvalidModel, "a step is 0");
  const Expr extent = b.shape(x)[axis];
  // A decoder reads its position's row so. A size that may be 0 would spread to all that it is broadcast with.
  if (step == 1 && !start.constant() && provably_non_negative(start) && end - start == 1 &&
      call.holds(less(start, extent)))
    return ir::slice(b, x, axis, start, 1);
  const int64_t far = std::max(kFar, extent.constant().value_or(0));
  step = std::clamp(step, -far, far);
  const Expr high = step > 0 ? extent : extent - 1;
  const Expr first = slice_bound(start, extent, 0, high);
  // As in ONNX Runtime, the largest integer means the end in either direction.
  const bool runs_to_front = step < 0 && (end == kFar || end == std::numeric_limits<int64_t>::max());
  const Expr last = runs_to_front ? -1 : slice_bound(end, extent, step > 0 ? 0 : -1, high);
  const Expr count = ceil_div(max(step > 0 ? last - first : first - last, 0), std::abs(step));
  return ir::slice(b, x, axis, first, count, step);
}

std::vector<int> listed_axes(const std::optional<Shape>& axes, size_t count, int rank) {
  if (axes) return to_axes(*axes, rank);
  if (count > static_cast<size_t>(rank)) fail(ErrorKind::InvalidModel, "it names {} axes of {}", count, rank);
  return axis_range(0, static_cast<int>(count));
}

Value lower_slice(Builder& b, Call& call) {
  Value x = call.input(0);
  const std::optional<Dims> starts = call.moved_sizes("starts", 1, 10);
  const std::optional<Dims> ends = call.moved_sizes("ends", 2, 10);
  if (!starts || !ends) fail(ErrorKind::InvalidModel, "its starts or ends are missing");
  const std::vector<int> axes = listed_axes(call.moved_integers("axes", 3, 10), starts->size(), b.rank(x));
  const Shape steps = call.has_input(4) ? call.integers_input(4, "steps") : Shape(axes.size(), 1);
  check_count("starts", starts->size(), axes.size());
  check_count("ends", ends->size(), axes.size());
  check_count("steps", steps.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(b, call, x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return x;
}

Dims split_sizes(Builder& b, Call& call, const Expr& extent) {
  const auto parts = static_cast<int64_t>(call.output_count());
  if (const auto given = call.moved_sizes("split", 1, 13); given && !given->empty()) return *given;
  if (!call.has("num_outputs")) return Dims(parts, divide_exactly(b, "the size of the axis", extent, parts));
  call.ignore("num_outputs");  // as in ONNX Runtime, the outputs themselves decide
  Dims sizes(parts, ceil_div(extent, parts));
  sizes.back() = extent - sizes.front() * (parts - 1);
  return sizes;
}

Value lower_split(Builder& b, Call& call) {
  const Value x = call.input(0);
  const int axis = to_axis(call.integer("axis", 0), b.rank(x));
  const Expr extent = b.shape(x)[axis];
  const Dims sizes = split_sizes(b, call, extent);
  check_count("split", sizes.size(), call.output_count());
  Dims starts{0};
  for (const Expr& size : sizes) {
    require_sizes(b, {size});
    starts.push_back(starts.back() + size);
  }
  require_equal(b, "the sum of the parts", starts.back(), extent);
  for (size_t i = 1; i < sizes.size(); ++i) call.set_output(i, ir::slice(b, x, axis, starts[i], sizes[i]));
  return ir::slice(b, x, axis, 0, sizes.front());
}

Value lower_concat(Builder& b, Call& call) {
  const std::vector<Value> parts = call.all_inputs();
  return ir::concat(b, parts, to_axis(call.integer("axis"), b.rank(parts.front())));
}

// Where a position outside [0, extent) reads from.
Expr padding_source(std::string_view mode, const Expr& position, const Expr& extent) {
  if (mode == "edge") return min(max(position, 0), extent - 1);
  if (mode == "wrap") return mod(position, extent);
  const Expr period = max(2 * extent - 2, 1);
  const Expr phase = mod(position, period);
  return min(phase, period - phase);
}

Value pad_from_itself(Builder& b, Value x, int axis, const Expr& before, const Expr& after, std::string_view mode) {
  if (before == 0 && after == 0) return x;
  const Expr kept = b.shape(x)[axis] + min(before, 0) + min(after, 0);
  require_sizes(b, {kept});
  const Dims shape = with(b.shape(x), axis, kept + max(before, 0) + max(after, 0));
  require_readable(b, kept, shape);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    return m.load(x, with(index, axis, padding_source(mode, index[axis] - max(before, 0), kept) - min(before, 0)));
  });
}

Value lower_pad(Builder& b, Call& call) {
  Value x = call.input(0);
  const std::optional<Dims> pads = call.moved_sizes("pads", 1, 11);
  if (!pads) fail(ErrorKind::InvalidModel, "its pads are missing");
  const std::vector<int> axes = listed_axes(call.moved_integers("axes", 3, 0), b.rank(x), b.rank(x));
  check_count("pads", pads->size(), 2 * axes.size());
  Dims before(b.rank(x));
  Dims after(b.rank(x));
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = (*pads)[i];
    after[axes[i]] = (*pads)[axes.size() + i];
  }
  const Value value = call.has_input(2) ? as_scalar(b, call.input(2), "constant_value")
                                        : ir::fill(b, {}, call.real("value", 0), b.dtype(x));
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return ir::pad(b, x, before, after, value);
  for (const int axis : axes) x = pad_from_itself(b, x, axis, before[axis], after[axis], mode);
  return x;
}

Value lower_center_crop_pad(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  const Dims sizes = call.sizes_input(1, "shape");
  const std::vector<int> axes = call.has("axes") ? to_axes(call.integers("axes"), b.rank(x)) : axis_range(0, b.rank(x));
  check_count("shape", sizes.size(), axes.size());
  Dims before(shape.size());
  Dims after(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - shape[axes[i]];
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return ir::pad(b, x, before, after, ir::fill(b, {}, 0, b.dtype(x)));
}

Value lower_trilu(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = shape_of_rank(b, x, "the input", 2);
  const Value k = call.has_input(1) ? as_scalar(b, call.input(1), "k") : ir::integers(b, {0}, {});
  const bool upper = call.flag("upper", true);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar diagonal = m.index(index.back() - index[index.size() - 2]);
    const Scalar limit = m.load(k, {});
    const Scalar keeps = upper ? apply(Op::LessEqual, limit, diagonal) : apply(Op::LessEqual, diagonal, limit);
    return select(keeps, m.load(x, index), m.constant(0.0, b.dtype(x)));
  });
}

constexpr Operator kSliceOperators[] = {
    {"CenterCropPad", lower_center_crop_pad},
    {"Concat", lower_concat},
    {"Pad", lower_pad},
    {"Slice", lower_slice},
    {"Split", lower_split},
    {"Trilu", lower_trilu},
};

}  // namespace

Family slice_operators() { return kSliceOperators; }

}  // namespace lw::onnx
