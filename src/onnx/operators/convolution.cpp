#include "onnx/operators/activation.h"
#include "onnx/operators/dequantized_product.h"
#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

Value add_bias(Builder& b, Call& call, Value y) {
  return call.has_input(2) ? ir::binary(b, Op::Add, y, per_channel(b, call.input(2), b.shape(y), "the bias")) : y;
}

Value lower_conv(Builder& b, Call& call) {
  const Shape sizes = kernel_sizes(b, call, call.input(0), call.input(1));
  const ir::Window window = read_padded_window(call, sizes, b.shape(call.input(0)));
  const int64_t groups = check_positive("group", call.integer("group", 1));
  return add_bias(b, call, real_product(b, call.input(0), call.input(1), Convolution{window, groups}));
}

Value lower_fused_conv(Builder& b, Call& call) {
  Value y = lower_conv(b, call);
  if (call.has_input(3)) y = ir::binary(b, Op::Add, y, stretch(b, call.input(3), b.shape(y), "the residual"));
  if (!call.has("activation")) return y;
  return activate(b, y, call.string("activation"),
                  call.has("activation_params") ? call.reals("activation_params") : std::vector<float>());
}

// The spatial sizes of a transposed convolution's result. Sets the pads where attributes imply them.
Dims transposed_sizes(Builder& b, Call& call, ir::Window& window) {
  const Dims in = part(b.shape(call.input(0)), 2);
  const Shape extra = integers_or(call, "output_padding", Shape(in.size()));
  check_count("output_padding", extra.size(), in.size());
  Dims wanted = ir::to_dims(call.integers("output_shape", Shape()));
  if (wanted.size() == in.size() + 2) wanted = part(wanted, 2);
  if (!wanted.empty()) check_count("output_shape", wanted.size(), in.size());
  const AutoPad mode = read_auto_pad(call);

  Dims sizes;
  for (size_t axis = 0; axis < in.size(); ++axis) {
    const Expr full = (in[axis] - 1) * window.strides[axis] + reach_of(window, axis) + extra[axis];
    if (!wanted.empty()) {
      spread_padding(window, axis, max(full - wanted[axis], 0), mode);
    } else if (mode == AutoPad::SameUpper || mode == AutoPad::SameLower) {
      spread_padding(window, axis, max(full - in[axis] * window.strides[axis], 0), mode);
    }
    sizes.push_back(wanted.empty() ? full - window.pads_before[axis] - window.pads_after[axis] : wanted[axis]);
  }
  require_sizes(b, sizes);
  return sizes;
}

// Adds up windows where they lie in an image of `shape`. `columns` is [n, c * taps, counts...].
Value add_up_windows(Builder& b, Value columns, const ir::Window& window, const Dims& shape) {
  const Dims counts = part(b.shape(columns), 2);
  const Dims taps = ir::to_dims(window.sizes);
  const Value terms = b.map(joined({shape, taps}), [&](MapBuilder& m, const Dims& index) {
    const Dims tap = part(index, shape.size());
    Dims source{index[0], index[1] * ir::product(taps) + ir::flatten_index(tap, taps)};
    Expr is_reached = 1;
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      const Expr start = index[axis + 2] + window.pads_before[axis] - tap[axis] * window.dilations[axis];
      source.push_back(floor_div(start, window.strides[axis]));
      is_reached = is_reached * equal(mod(start, window.strides[axis]), 0) * less_equal(0, start) *
                   less(source.back(), counts[axis]);
    }
    return m.load(columns, source, m.condition(is_reached));
  });
  const std::vector<int> axes = axis_range(static_cast<int>(shape.size()), b.rank(terms));
  return drop_axes(b, ir::reduce(b, Op::Add, terms, axes), axes);
}

struct TransposedConvolution {
  Value x;
  Value weights;
  ir::Window window;
  int64_t groups = 1;
  Expr group_inputs;
  Dims shape;  // of the result
};

// A pointwise convolution gives each input's window, and these are added up.
Value transpose_by_windows(Builder& b, const TransposedConvolution& conv) {
  const size_t spatial = conv.window.sizes.size();
  const Dims channels = joined({{conv.groups}, part(b.shape(conv.weights), 1)});
  const Dims shape = joined({{ir::product(channels), conv.group_inputs}, Dims(spatial, 1)});
  const Value weights = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Dims channel = ir::unflatten_index(index[0], channels);
    return m.load(conv.weights, with(channel, 0, channel[0] * conv.group_inputs + index[1]));
  });
  const Shape ones(spatial, 1);
  const Value columns =
      ir::convolution(b, conv.x, weights, {ones, ones, ones, Dims(spatial), Dims(spatial)}, conv.groups);
  return add_up_windows(b, columns, conv.window, conv.shape);
}

// Result positions with one remainder by the stride, a phase, all use the same taps of the kernel. So a convolution of
// stride 1 computes every phase as further channels, and a view interleaves them: no zeros are put between the inputs.
Value transpose_by_phases(Builder& b, const TransposedConvolution& conv) {
  const ir::Window& window = conv.window;
  const size_t spatial = window.sizes.size();
  const Expr group_outputs = b.shape(conv.weights)[1];
  const Dims channels = joined({{conv.groups}, ir::to_dims(window.strides), {group_outputs}});

  ir::Window dense{{}, Shape(spatial, 1), Shape(spatial, 1), {}, {}};
  for (size_t axis = 0; axis < spatial; ++axis) {
    dense.sizes.push_back(window.sizes[axis] / window.strides[axis]);
    dense.pads_before.emplace_back(dense.sizes.back() - 1);
  }
  dense.pads_after = dense.pads_before;

  const Dims phased_shape = joined({{ir::product(channels), conv.group_inputs}, ir::to_dims(dense.sizes)});
  const Value phased_weights = b.map(phased_shape, [&](MapBuilder& m, const Dims& index) {
    const Dims channel = ir::unflatten_index(index[0], channels);
    Dims source{channel.front() * conv.group_inputs + index[1], channel.back()};
    for (size_t axis = 0; axis < spatial; ++axis)
      source.push_back(channel[axis + 1] + (dense.sizes[axis] - 1 - index[axis + 2]) * window.strides[axis]);
    return m.load(conv.weights, source);
  });
  const Value phases = ir::convolution(b, conv.x, phased_weights, dense, conv.groups);
  const Dims counts = part(b.shape(phases), 2);

  return b.map(conv.shape, [&](MapBuilder& m, const Dims& index) {
    Dims channel{floor_div(index[1], group_outputs)};
    Dims position;
    Expr is_reached = 1;
    for (size_t axis = 0; axis < spatial; ++axis) {
      const Expr uncropped = index[axis + 2] + window.pads_before[axis];
      channel.push_back(mod(uncropped, window.strides[axis]));
      position.push_back(floor_div(uncropped, window.strides[axis]));
      is_reached = is_reached * less(uncropped, counts[axis] * window.strides[axis]);
    }
    channel.push_back(mod(index[1], group_outputs));
    const Dims source = joined({{index[0], ir::flatten_index(channel, channels)}, position});
    return m.load(phases, source, m.condition(is_reached));
  });
}

Value lower_conv_transpose(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input(1);
  ir::Window window = read_window(call, kernel_sizes(b, call, x, weights));
  const Dims sizes = transposed_sizes(b, call, window);
  const int64_t groups = check_positive("group", call.integer("group", 1));
  const Dims filters = b.shape(weights);
  require_equal(b, "the number of input channels", b.shape(x)[1], filters[0]);
  const TransposedConvolution conv{x,
                                   weights,
                                   window,
                                   groups,
                                   divide_exactly(b, "the number of input channels", filters[0], groups),
                                   joined({{b.shape(x)[0], filters[1] * groups}, sizes})};
  // Phases with fewer taps than others would need weights of zero, which make NaN of an infinite input.
  bool has_even_phases = true;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    has_even_phases &= reach_of(window, axis) == window.sizes[axis] && window.sizes[axis] % window.strides[axis] == 0;
  }
  return add_bias(b, call, has_even_phases ? transpose_by_phases(b, conv) : transpose_by_windows(b, conv));
}

Value lower_col2im(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims in = shape_of_rank(b, x, "the input", 3, 3);
  const Dims image = call.sizes_input(1, "image shape");
  require_sizes(b, image);
  const Shape sizes = call.integers_input(2, "block shape");
  check_count("block_shape", sizes.size(), image.size());
  const ir::Window window = read_window(call, sizes);
  const Expr channels = divide_exactly(b, "the columns' height", in[1], ir::product(ir::to_dims(sizes)));
  const Dims shape = joined({{in[0], channels}, image});
  const Dims counts = ir::window_counts(b, shape, window);
  require_equal(b, "the number of columns", in[2], ir::product(counts));
  return add_up_windows(b, ir::reshape(b, x, joined({part(in, 0, 2), counts})), window, shape);
}

constexpr Operator kConvolutionOperators[] = {
    {"Col2Im", lower_col2im},
    {"Conv", lower_conv},
    {"ConvTranspose", lower_conv_transpose},
    {"FusedConv", lower_fused_conv, kMicrosoft},
};

}  // namespace

Family convolution_operators() { return kConvolutionOperators; }

}  // namespace lw::onnx
