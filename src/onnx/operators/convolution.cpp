#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

Shape kernel_sizes(Builder& b, Call& call) {
  const int rank = static_cast<int>(shape_of_rank(b, call.input(0), "the input", 3).size());
  const Dims spatial = part(shape_of_rank(b, call.input(1), "the tensor of weights", rank, rank), 2);
  const std::optional<Shape> fixed = ir::constant_shape(spatial);
  if (!fixed && !call.has("kernel_shape")) fail(ErrorKind::Unsupported, "its kernel must have a fixed size");
  const Shape sizes = call.integers("kernel_shape", fixed);
  check_count("kernel_shape", sizes.size(), spatial.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) require_equal(b, "the weights' width", spatial[axis], sizes[axis]);
  return sizes;
}

Value add_bias(Builder& b, Call& call, Value y) {
  return call.has_input(2) ? ir::binary(b, Op::Add, y, per_channel(b, call.input(2), b.shape(y), "the bias")) : y;
}

Value lower_conv(Builder& b, Call& call) {
  const Shape sizes = kernel_sizes(b, call);
  const ir::Window window = read_padded_window(call, sizes, b.shape(call.input(0)));
  const int64_t groups = check_positive("group", call.integer("group", 1));
  return add_bias(b, call, ir::convolution(b, call.input(0), call.input(1), window, groups));
}

// The spatial sizes of a transposed convolution's result. Sets the pads where attributes imply them.
Dims transposed_sizes(Builder& b, Call& call, ir::Window& window) {
  const Dims in = part(b.shape(call.input(0)), 2);
  const Shape extra = call.integers("output_padding", Shape(in.size()));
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

// Result positions with one remainder by the stride, a phase, all use the same taps of the kernel. So a convolution of
// stride 1 computes every phase as further channels, and a view interleaves them: no zeros are put between the inputs.
Value lower_conv_transpose(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input(1);
  ir::Window window = read_window(call, kernel_sizes(b, call));
  const Dims sizes = transposed_sizes(b, call, window);
  const size_t spatial = sizes.size();
  const int64_t groups = check_positive("group", call.integer("group", 1));
  const Dims filters = b.shape(weights);
  require_equal(b, "the number of input channels", b.shape(x)[1], filters[0]);
  const Expr group_inputs = divide_exactly(b, "the number of input channels", filters[0], groups);
  const Dims channels = joined({{groups}, ir::to_dims(window.strides), {filters[1]}});

  ir::Window dense{{}, Shape(spatial, 1), Shape(spatial, 1), {}, {}};
  for (size_t axis = 0; axis < spatial; ++axis) {
    dense.sizes.push_back((reach_of(window, axis) - 1) / window.strides[axis] + 1);
    dense.pads_before.emplace_back(dense.sizes.back() - 1);
  }
  dense.pads_after = dense.pads_before;

  const Dims phased_shape = joined({{ir::product(channels), group_inputs}, ir::to_dims(dense.sizes)});
  const Value phased_weights = b.map(phased_shape, [&](MapBuilder& m, const Dims& index) {
    const Dims channel = ir::unflatten_index(index[0], channels);
    Dims source{channel.front() * group_inputs + index[1], channel.back()};
    Expr is_tap = 1;
    for (size_t axis = 0; axis < spatial; ++axis) {
      const Expr offset = channel[axis + 1] + (dense.sizes[axis] - 1 - index[axis + 2]) * window.strides[axis];
      is_tap = is_tap * less(offset, reach_of(window, axis)) * equal(mod(offset, window.dilations[axis]), 0);
      source.push_back(floor_div(offset, window.dilations[axis]));
    }
    return m.load(weights, source, m.condition(is_tap));
  });
  const Value phases = ir::convolution(b, x, phased_weights, dense, groups);
  const Dims counts = part(b.shape(phases), 2);

  const Dims shape = joined({{b.shape(x)[0], filters[1] * groups}, sizes});
  const Value y = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    Dims channel{floor_div(index[1], filters[1])};
    Dims position;
    Expr is_reached = 1;
    for (size_t axis = 0; axis < spatial; ++axis) {
      const Expr uncropped = index[axis + 2] + window.pads_before[axis];
      channel.push_back(mod(uncropped, window.strides[axis]));
      position.push_back(floor_div(uncropped, window.strides[axis]));
      is_reached = is_reached * less(uncropped, counts[axis] * window.strides[axis]);
    }
    channel.push_back(mod(index[1], filters[1]));
    const Dims source = joined({{index[0], ir::flatten_index(channel, channels)}, position});
    return m.load(phases, source, m.condition(is_reached));
  });
  return add_bias(b, call, y);
}

constexpr Operator kConvolutionOperators[] = {
    {"Conv", lower_conv},
    {"ConvTranspose", lower_conv_transpose},
};

}  // namespace

Family convolution_operators() { return kConvolutionOperators; }

}  // namespace lw::onnx
