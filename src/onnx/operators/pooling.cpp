#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

struct Pooling {
  ir::Window window;
  Dims counts;
};

Pooling read_pooling(Builder& b, Call& call) {
  const Dims shape = shape_of_rank(b, call.input(0), "the input", 3);
  const ir::Window window = read_padded_window(call, call.integers("kernel_shape"), shape);
  if (!call.flag("ceil_mode")) return {window, ir::window_counts(b, shape, window)};

  // A last window may hang over the padding's end, but must start before the input's.
  ir::Window overhanging = window;
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    overhanging.pads_after[axis] = window.pads_after[axis] + (window.strides[axis] - 1);
  }
  Dims counts = ir::window_counts(b, shape, overhanging);
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    counts[axis] = min(counts[axis], ceil_div(shape[axis + 2] + window.pads_before[axis], window.strides[axis]));
  }
  return {window, counts};
}

Value pool(Builder& b, Op combine, Value x, const Pooling& pooling) {
  const Value patches = ir::windows(b, x, pooling.window, pooling.counts, ir::identity_of(combine, b.dtype(x)));
  const std::vector<int> axes = axis_range(b.rank(x), b.rank(patches));
  return drop_axes(b, ir::reduce(b, combine, patches, axes), axes);
}

Value lower_max_pool(Builder& b, Call& call) {
  call.ignore("storage_order");  // concerns only the second output
  return pool(b, Op::Max, call.input(0), read_pooling(b, call));
}

// How many elements of window `position` on `axis` lie in [low, high).
Expr taps_between(const ir::Window& window, size_t axis, const Expr& position, const Expr& low, const Expr& high) {
  const Expr start = position * window.strides[axis] - window.pads_before[axis];
  const int64_t dilation = window.dilations[axis];
  return min(ceil_div(high - start, dilation), window.sizes[axis]) - max(ceil_div(low - start, dilation), 0);
}

Value lower_average_pool(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  const Pooling pooling = read_pooling(b, call);
  const ir::Window& window = pooling.window;
  const int64_t counts_padding = call.flag("count_include_pad") ? 1 : 0;
  const Value sums = pool(b, Op::Add, widen(b, x), pooling);
  return b.map(b.shape(sums), [&](MapBuilder& m, const Dims& index) {
    Expr taps = 1;
    for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
      taps = taps * taps_between(window, axis, index[axis + 2], -counts_padding * window.pads_before[axis],
                                 shape[axis + 2] + counts_padding * window.pads_after[axis]);
    }
    return cast(m.load(sums, index) / cast(m.index(taps), b.dtype(sums)), b.dtype(x));
  });
}

// The p-norm of what `sum` adds up.
Value norm(Builder& b, Call& call, const std::function<Value(Value)>& sum) {
  const auto p = static_cast<double>(check_positive("p", call.integer("p", 2)));
  const Value powers = map_widened(b, widen(b, call.input(0)),
                                   [&](Scalar x) { return p == 2 ? x * x : apply(Op::Pow, apply(Op::Abs, x), p); });
  const Value roots =
      map_widened(b, sum(powers), [&](Scalar x) { return p == 2 ? apply(Op::Sqrt, x) : apply(Op::Pow, x, 1 / p); });
  return ir::cast(b, roots, b.dtype(call.input(0)));
}

Value lower_lp_pool(Builder& b, Call& call) {
  return norm(b, call, [&](Value powers) { return pool(b, Op::Add, powers, read_pooling(b, call)); });
}

std::vector<int> spatial_axes(const Builder& b, Call& call) {
  return axis_range(2, static_cast<int>(shape_of_rank(b, call.input(0), "the input", 2).size()));
}

Value lower_global_average_pool(Builder& b, Call& call) { return ir::mean(b, call.input(0), spatial_axes(b, call)); }

Value lower_global_max_pool(Builder& b, Call& call) {
  return ir::reduce(b, Op::Max, call.input(0), spatial_axes(b, call));
}

Value lower_global_lp_pool(Builder& b, Call& call) {
  return norm(b, call, [&](Value powers) { return ir::reduce(b, Op::Add, powers, spatial_axes(b, call)); });
}

constexpr Operator kPoolingOperators[] = {
    {"AveragePool", lower_average_pool},
    {"GlobalAveragePool", lower_global_average_pool},
    {"GlobalLpPool", lower_global_lp_pool},
    {"GlobalMaxPool", lower_global_max_pool},
    {"LpPool", lower_lp_pool},
    {"MaxPool", lower_max_pool},
};

}  // namespace

Family pooling_operators() { return kPoolingOperators; }

}  // namespace lw::onnx
