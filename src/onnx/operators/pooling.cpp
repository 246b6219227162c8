#include <algorithm>

#include "ir/ordering.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

struct Pooling {
  ir::Window window;
  Dims counts;
};

// How many windows start on `axis` of x. One that does not fit still counts if it lacks less than a stride, since
// ONNX's shape inference and ONNX Runtime both round that quotient towards zero.
Expr pooled_size(Builder& b, const ir::Window& window, size_t axis, const Expr& extent, bool rounds_up) {
  const int64_t stride = window.strides[axis];
  const Expr padded = extent + window.pads_before[axis] + window.pads_after[axis];
  const Expr slack = padded - reach_of(window, axis);
  const auto require_slack = [&](int64_t strides) {
    b.require(less(-strides * stride, slack), "a window of {} does not fit in a size of {}, padding included",
              {reach_of(window, axis), padded});
  };
  require_slack(2);
  // A last window may then hang over the padding's end, but must start before the input's.
  if (rounds_up) return min(max(ceil_div(slack, stride) + 1, 0), ceil_div(extent + window.pads_before[axis], stride));
  const Expr whole = floor_div(slack, stride) + 1;
  if (stride == 1 || provably_non_negative(slack - extent + 1)) return max(whole, 0);
  // Allowing for an empty result doubles the length of the expression, which a deep network cannot afford each time.
  constexpr int64_t kLongestDoubled = 16;
  if (slack.length() <= kLongestDoubled) return max(whole, less(-stride, slack));
  require_slack(1);
  return max(whole, 1);
}

Pooling read_pooling(Builder& b, Call& call, Value x) {
  const Dims shape = shape_of_rank(b, x, "the input", 3);
  Pooling pooling{read_padded_window(call, call.integers("kernel_shape"), shape, Windowed::Pool), {}};
  for (size_t axis = 0; axis < pooling.window.sizes.size(); ++axis)
    pooling.counts.push_back(pooled_size(b, pooling.window, axis, shape[axis + 2], call.flag("ceil_mode")));
  return pooling;
}

Value pool_at_once(Builder& b, Op combine, Value x, const Pooling& pooling) {
  const Value patches = ir::windows(b, x, pooling.window, pooling.counts, ir::identity_of(combine, b.dtype(x)));
  const std::vector<int> axes = axis_range(b.rank(x), b.rank(patches));
  return drop_axes(b, ir::reduce(b, combine, patches, axes), axes);
}

// Windows that overlap much are pooled along one axis after another, which reads far less.
Value pool(Builder& b, Op combine, Value x, const Pooling& pooling) {
  constexpr int64_t kMostReadsOfAnElement = 16;
  const ir::Window& window = pooling.window;
  const size_t axes = window.sizes.size();
  double reads = 1;
  for (size_t axis = 0; axis < axes; ++axis)
    reads *= static_cast<double>(window.sizes[axis]) / static_cast<double>(window.strides[axis]);
  if (reads <= kMostReadsOfAnElement) return pool_at_once(b, combine, x, pooling);
  for (size_t axis = 0; axis < axes; ++axis) {
    const std::vector<int64_t> ones(axes, 1);
    Pooling along{{ones, ones, ones, Dims(axes), Dims(axes)}, with(part(b.shape(x), 2), axis, pooling.counts[axis])};
    for (const auto list : {&ir::Window::sizes, &ir::Window::strides, &ir::Window::dilations})
      (along.window.*list)[axis] = (window.*list)[axis];
    along.window.pads_before[axis] = window.pads_before[axis];
    x = pool_at_once(b, combine, x, along);
  }
  return x;
}

// Where in the whole of x each window's first maximum lies. With `is_column_major`, the spatial axes count in reverse.
Value positions_of(Builder& b, Value maxima, Value x, const Pooling& pooling, bool is_column_major) {
  const ir::Window& window = pooling.window;
  const Dims shape = b.shape(x);
  const Dims taps = ir::to_dims(window.sizes);
  const auto source_of = [&](Dims index, const Dims& tap) {
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      index[axis + 2] =
          index[axis + 2] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads_before[axis];
    }
    return index;
  };
  const Value candidates = b.map(joined({b.shape(maxima), taps}), [&](MapBuilder& m, const Dims& index) {
    const Dims place = part(index, 0, shape.size());
    const Dims tap = part(index, shape.size());
    const Dims source = source_of(place, tap);
    Expr is_inside = 1;
    for (size_t axis = 2; axis < shape.size(); ++axis)
      is_inside = is_inside * less_equal(0, source[axis]) * less(source[axis], shape[axis]);
    const Scalar mask = m.condition(is_inside);
    const Scalar element = m.load(x, source, mask);
    Scalar is_maximum = apply(Op::Equal, element, m.load(maxima, place));
    if (is_float(element.type())) is_maximum = apply(Op::Or, is_maximum, apply(Op::IsNan, element));
    return cast(
        select(apply(Op::And, mask, is_maximum), m.index(ir::flatten_index(tap, taps)), m.index(ir::product(taps))),
        DType::Int32);
  });
  const Value first = ir::reduce(b, Op::Min, candidates, axis_range(b.rank(x), b.rank(candidates)));
  return b.map(b.shape(maxima), [&](MapBuilder& m, const Dims& index) {
    const Scalar tap = m.load(first, joined({index, Dims(taps.size())}));
    Dims source =
        source_of(index, ir::unflatten_index(m.checked_index(tap, ir::product(taps), MapBuilder::kUnreported), taps));
    Dims sizes = shape;
    if (is_column_major) {
      std::reverse(source.begin() + 2, source.end());
      std::reverse(sizes.begin() + 2, sizes.end());
    }
    return m.index(ir::flatten_index(source, sizes));
  });
}

Value lower_max_pool(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Pooling pooling = read_pooling(b, call, x);
  const bool is_column_major = call.flag("storage_order");
  const Value maxima = pool(b, Op::Max, x, pooling);
  if (call.wants_output(1)) call.set_output(1, positions_of(b, maxima, x, pooling, is_column_major));
  return maxima;
}

Value lower_max_unpool(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims in = shape_of_rank(b, x, "the input", 3);
  const ir::Window window = read_padded_window(call, call.integers("kernel_shape"), in);
  Dims shape = in;
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    shape[axis + 2] = (in[axis + 2] - 1) * window.strides[axis] + reach_of(window, axis) - window.pads_before[axis] -
                      window.pads_after[axis];
  }
  require_sizes(b, shape);
  // ONNX and ONNX Runtime disagree on which of two shapes the indices would count in.
  if (call.has_input(2) && call.sizes_input(2, "output shape") != shape) {
    fail(ErrorKind::Unsupported, "an output shape other than the one that its windows cover is not supported");
  }
  const Expr count = ir::product(in);
  const Expr places = ir::product(shape);
  require_readable(b, places, in);
  const Value indices = ir::reshape(b, stretch(b, bounded_input(b, call, 1), in, "the indices"), {1, count});
  const int check = b.add_check(call.input_name(1), places);
  const Value targets = b.map({1, count}, [&](MapBuilder& m, const Dims& index) {
    return cast(m.index(m.checked_index(m.load(indices, index), places, check)), DType::Int32);
  });
  const Value zeros = ir::fill(b, {1, places, 1}, 0, b.dtype(x));
  return ir::reshape(b, ir::scatter(b, zeros, targets, ir::reshape(b, x, {1, count, 1})), shape);
}

// How many elements of window `position` on `axis` lie in [low, high).
Expr taps_between(const ir::Window& window, size_t axis, const Expr& position, const Expr& low, const Expr& high) {
  const Expr start = position * window.strides[axis] - window.pads_before[axis];
  const int64_t dilation = window.dilations[axis];
  return min(ceil_div(high - start, dilation), window.sizes[axis]) - max(ceil_div(low - start, dilation), 0);
}

Value lower_average_pool(Builder& b, Call& call) {
  // Without ceil_mode only a window larger than the input hangs over, and ONNX Runtime counts all of it until opset 19.
  return average_pool(b, call, call.input(0), call.opset() < 19 && !call.flag("ceil_mode"));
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
  return norm(b, call, [&](Value powers) { return pool(b, Op::Add, powers, read_pooling(b, call, powers)); });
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
    {"MaxUnpool", lower_max_unpool},
};

}  // namespace

Value average_pool(Builder& b, Call& call, Value x, bool counts_overhang) {
  const Dims shape = b.shape(x);
  const Pooling pooling = read_pooling(b, call, x);
  const ir::Window& window = pooling.window;
  const int64_t counts_padding = call.flag("count_include_pad") ? 1 : 0;
  const Value sums = pool(b, Op::Add, widen(b, x), pooling);
  return b.map(b.shape(sums), [&](MapBuilder& m, const Dims& index) {
    Expr taps = 1;
    for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
      taps = taps * (counts_overhang && counts_padding == 1
                         ? window.sizes[axis]
                         : taps_between(window, axis, index[axis + 2], -counts_padding * window.pads_before[axis],
                                        shape[axis + 2] + counts_padding * window.pads_after[axis]));
    }
    return cast(m.load(sums, index) / cast(m.index(taps), b.dtype(sums)), b.dtype(x));
  });
}

Family pooling_operators() { return kPoolingOperators; }

}  // namespace lw::onnx
