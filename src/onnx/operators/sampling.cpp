// Reading an image at coordinates from a tensor.
#include "onnx/operators/interpolation.h"
#include "onnx/operators/table.h"
#include "onnx/operators/window.h"

namespace lw::onnx {
namespace {

struct Sampler {
  std::string_view mode;
  std::string_view padding;
  bool aligns_corners = false;

  Scalar reflect(MapBuilder& m, Scalar x, const Expr& extent) const {
    const double low = aligns_corners ? 0 : -0.5;
    const Scalar span = real_of(m, aligns_corners ? max(extent - 1, 1) : extent, x.type());
    const Scalar phase = apply(Op::Rem, apply(Op::Abs, x - low), span * 2.0);
    return apply(Op::Min, phase, span * 2.0 - phase) + low;
  }

  // `grid` is -1 at one end of the axis and 1 at the other.
  std::vector<Tap> taps(MapBuilder& m, Scalar grid, const Expr& extent) const {
    Scalar x = aligns_corners ? unfused((grid + 1.0) * 0.5 * real_of(m, extent - 1, grid.type()))
                              : (unfused((grid + 1.0) * real_of(m, extent, grid.type())) - 1.0) * 0.5;
    if (mode == "nearest") {
      if (padding == "reflection") x = reflect(m, x, extent);
      return {{apply(Op::Round, x), constant_like(x, 1)}};
    }
    std::vector<Tap> taps = mode.ends_with("cubic") ? cubic_taps(x, -0.75) : linear_taps(x);
    if (padding == "reflection") {
      for (Tap& tap : taps) tap.position = reflect(m, tap.position, extent);
    }
    return taps;
  }
};

Value lower_grid_sample(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Value grid = call.input(1);
  const Dims in = shape_of_rank(b, x, "the input", 3);
  const Dims grid_shape = shape_of_rank(b, grid, "the grid", b.rank(x), b.rank(x));
  const int spatial = b.rank(x) - 2;
  if (spatial > 3 || !is_float(b.dtype(x))) {
    fail(ErrorKind::Unsupported, "only floats with at most 3 spatial axes are supported");
  }
  require_equal(b, "the grid's batch size", grid_shape.front(), in.front());
  require_equal(b, "the grid's last size", grid_shape.back(), spatial);
  const Sampler sampler{call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"}),
                        call.choice("padding_mode", {"zeros", "border", "reflection"}), call.flag("align_corners")};
  const Dims shape = joined({part(in, 0, 2), part(grid_shape, 1, spatial + 1)});
  for (const Expr& extent : part(in, 2)) require_readable(b, extent, shape);

  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    // Interpolates along the axes that `source` does not fix yet.
    const std::function<Scalar(const Dims&, Scalar)> sample = [&](const Dims& source, Scalar is_needed) {
      const auto axis = static_cast<int>(source.size());
      if (axis == b.rank(x)) return widen(m.load(x, source, is_needed));
      // The grid lists the last axis first.
      const Scalar coordinate = m.load(grid, joined({{index[0]}, part(index, 2), {b.rank(x) - 1 - axis}}));
      Scalar sum = m.constant(0.0, widened(b.dtype(x)));
      for (const Tap& tap : sampler.taps(m, widen(coordinate), in[axis])) {
        const Scalar counts = sampler.padding == "zeros" ? lies_inside(m, tap.position, in[axis]) : m.condition(1);
        const Scalar term =
            sample(joined({source, {clamped_index(m, tap.position, in[axis])}}), apply(Op::And, is_needed, counts));
        sum = sum + select(counts, term * cast(tap.weight, sum.type()), constant_like(term, 0));
      }
      return sum;
    };
    return cast(sample(part(index, 0, 2), m.condition(1)), b.dtype(x));
  });
}

Value lower_affine_grid(Builder& b, Call& call) {
  const Value theta = call.input(0);
  const Dims size = call.sizes_input(1, "size");
  if (size.size() != 4) check_count("size", size.size(), 5);
  require_sizes(b, size);
  const int64_t spatial = std::ssize(size) - 2;
  const Dims given = shape_of_rank(b, theta, "theta", 3, 3);
  const Dims expected{size[0], spatial, spatial + 1};
  for (size_t axis = 0; axis < given.size(); ++axis) require_equal(b, "a size of theta", given[axis], expected[axis]);
  const bool aligns_corners = call.flag("align_corners");
  return b.map(joined({{given[0]}, part(size, 2), {spatial}}), [&](MapBuilder& m, const Dims& index) {
    Scalar sum = widen(m.load(theta, {index[0], index.back(), spatial}));
    const auto number = [&](const Expr& value) { return cast(m.index(value), sum.type()); };
    for (int64_t axis = 0; axis < spatial; ++axis) {
      const Expr& extent = size[axis + 2];
      const Scalar position = aligns_corners ? number(index[axis + 1] * 2) / number(max(extent - 1, 1))
                                             : number(index[axis + 1] * 2 + 1) / number(extent);
      // A row of theta lists the last axis first.
      sum = sum + widen(m.load(theta, {index[0], index.back(), spatial - 1 - axis})) * (position - 1.0);
    }
    return cast(sum, b.dtype(theta));
  });
}

// Samples every tap as a channel of its own, which leaves a pointwise convolution.
Value lower_deform_conv(Builder& b, Call& call) {
  enum Input : uint8_t { kX, kWeights, kOffsets, kBias, kMask };
  const Value x = call.input(kX);
  if (b.rank(x) != 4) fail(ErrorKind::Unsupported, "only two spatial axes are supported");
  const Dims in = b.shape(x);
  const ir::Window window = read_window(call, kernel_sizes(b, call, x, call.input(kWeights)));
  const Dims counts = ir::window_counts(b, in, window);
  const Dims taps = ir::to_dims(window.sizes);
  const Expr area = ir::product(taps);
  const int64_t fields = check_positive("offset_group", call.integer("offset_group", 1));
  const Expr field_channels = divide_exactly(b, "the number of channels", in[1], fields);
  const Value offsets = stretch(b, call.input(kOffsets), joined({{in[0], area * fields * 2}, counts}), "the offsets");
  const Dims masked = joined({{in[0], area * fields}, counts});
  const Value mask =
      call.has_input(kMask) ? stretch(b, call.input(kMask), masked, "the mask") : ir::fill(b, masked, 1, b.dtype(x));
  const Dims shape = with(masked, 1, in[1] * area);
  for (const Expr& extent : part(in, 2)) require_readable(b, extent, shape);

  const Value columns = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Expr channel = floor_div(index[1], area);
    const Dims tap = ir::unflatten_index(mod(index[1], area), taps);
    const Expr entry = floor_div(channel, field_channels) * area + mod(index[1], area);
    std::array<Scalar, 2> point;
    for (int axis = 0; axis < 2; ++axis) {
      const Expr regular =
          index[axis + 2] * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads_before[axis];
      point[axis] = real_of(m, regular) + cast(m.load(offsets, with(index, 1, entry * 2 + axis)), DType::Float32);
    }
    return cast(bilinear(m, x, in, {index[0], channel}, point, Op::Add) * widen(m.load(mask, with(index, 1, entry))),
                b.dtype(x));
  });
  const Dims filters = b.shape(call.input(kWeights));
  const Value weights = ir::reshape(b, call.input(kWeights), {filters[0], filters[1] * filters[2] * filters[3], 1, 1});
  const Value y = ir::convolution(b, columns, weights, {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
                                  check_positive("group", call.integer("group", 1)));
  return call.has_input(kBias) ? ir::binary(b, Op::Add, y, per_channel(b, call.input(kBias), b.shape(y), "the bias"))
                               : y;
}

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", lower_affine_grid},
    {"DeformConv", lower_deform_conv},
    {"GridSample", lower_grid_sample},
};

}  // namespace

Family sampling_operators() { return kSamplingOperators; }

}  // namespace lw::onnx
