// Resizing, cropping and normalising. Pixels are sampled as by OpenCV's INTER_LINEAR.
#include <algorithm>

#include "model/pipeline/steps/step.h"

namespace lw::pipeline {
namespace {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Op;
using ir::Scalar;

constexpr int64_t kColours = 3;

// A placement is the left and top of the frame in the resized image, its scales along x and y, its width and its
// height.
constexpr int64_t kPlacementSize = 6;

Expr has_known_channels(const Expr& channels) {
  return either(equal(channels, 1), less(2, channels) * less(channels, 5));
}

// Grey is repeated, and a fourth channel is never read.
Expr source_channel(const Expr& channel, const Expr& channels) { return min(channel, channels - 1); }

Dims expect_frame(Builder& b, ir::Value frame) {
  return expect(b, frame, "an image as uint8 [height, width, channels] with 1, 3 or 4 channels",
                b.dtype(frame) == DType::UInt8, 3,
                [](const Dims& shape) { return less(0, shape[0]) * less(0, shape[1]) * has_known_channels(shape[2]); });
}

// Along one axis: the result's pixel `at` of `count`, which together cover `length` of the frame's from `start` on.
struct Stretch {
  Scalar at, count, start, length;
};

struct Taps {
  Expr low, high;
  Scalar weight;  // of the high one
};

Taps taps_of(MapBuilder& m, const Stretch& s, const Expr& extent) {
  const Scalar length = as_float(s.length);
  const Scalar place = clamped((as_float(s.at) + 0.5) * (length / as_float(s.count)) - 0.5, 0.0, length - 1.0);
  const Scalar whole = apply(Op::Floor, place);
  const Scalar low = cast(as_float(s.start) + whole, DType::Int32);
  return {m.checked_index(low, extent, MapBuilder::kUnreported),
          m.checked_index(low + 1.0, extent, MapBuilder::kUnreported), place - whole};
}

Scalar sample(MapBuilder& m, ir::Value frame, const Dims& shape, const Stretch& down, const Stretch& across,
              const Expr& channel) {
  const Taps y = taps_of(m, down, shape[0]);
  const Taps x = taps_of(m, across, shape[1]);
  const auto blend = [](Scalar low, Scalar high, Scalar weight) { return low + (high - low) * weight; };
  const auto along = [&](const Expr& row) {
    const Scalar left = as_float(m.load(frame, {row, x.low, source_channel(channel, shape[2])}));
    return blend(left, as_float(m.load(frame, {row, x.high, source_channel(channel, shape[2])})), x.weight);
  };
  const Scalar upper = along(y.low);
  return cast(blend(upper, along(y.high), y.weight) + 0.5, DType::UInt8);
}

// Where a frame lies along one axis of the resized image.
struct Span {
  Scalar start, length, scale;
};

// In float64, so that sizes round as they do in Python.
Span span_of(MapBuilder& m, const Dims& shape, const Shape& size, bool keeps_aspect, int axis) {
  const auto wide = [&](const Expr& e) { return cast(m.index(e), DType::Float64); };
  const auto ratio = [&](int along) { return wide(size[along]) / wide(shape[along]); };
  const Scalar room = as_float(m.index(size[axis]));
  if (!keeps_aspect) return {constant_like(room, 0), room, as_float(ratio(axis))};
  const Scalar vertical = ratio(0);
  const Scalar scale = apply(Op::Min, vertical, ratio(1));
  const Scalar length = apply(Op::Max, as_float(apply(Op::Round, wide(shape[axis]) * scale)), 1.0);
  return {apply(Op::Floor, (room - length) * 0.5), length, as_float(scale)};
}

// Without a `fill`, the frame is stretched over the whole.
Step fit(const Shape& size, std::optional<int64_t> fill) {
  const auto lower = [=](Builder& b, const Operands& in) -> Operands {
    const Dims shape = expect_frame(b, in[0]);
    const ir::Value image = b.map({1, size[0], size[1], kColours}, [&](MapBuilder& m, const Dims& index) {
      Scalar is_inside = m.condition(1);
      const auto stretch = [&](int axis) {
        const Span span = span_of(m, shape, size, fill.has_value(), axis);
        const Scalar at = as_float(m.index(index[axis + 1])) - span.start;
        is_inside = apply(Op::And, is_inside, apply(Op::LessEqual, 0.0, at));
        is_inside = apply(Op::And, is_inside, apply(Op::Less, at, span.length));
        return Stretch{at, span.length, m.index(0), m.index(shape[axis])};
      };
      const Stretch down = stretch(0);
      const Scalar pixel = sample(m, in[0], shape, down, stretch(1), index[3]);
      return fill ? select(is_inside, pixel, constant_like(pixel, static_cast<double>(*fill))) : pixel;
    });
    const ir::Value placement = b.map({kPlacementSize}, [&](MapBuilder& m, const Dims& index) {
      const Span y = span_of(m, shape, size, fill.has_value(), 0);
      const Span x = span_of(m, shape, size, fill.has_value(), 1);
      return pick(index[0],
                  {x.start, y.start, x.scale, y.scale, as_float(m.index(shape[1])), as_float(m.index(shape[0]))});
    });
    return {image, placement};
  };
  return {.ranks = {3}, .lower = lower};
}

}  // namespace

Step letterbox(StepOptions& options) {
  const Shape size = options.size();
  return fit(size, options.integers("fill", 1, 0, 255, 114)[0]);
}

Step resize(StepOptions& options) { return fit(options.size(), std::nullopt); }

Step to_frame(StepOptions& /*options*/) {
  const auto lower = [](Builder& b, const Operands& in) -> Operands {
    const Expr count = expect_boxes(b, in[0]);
    expect(b, in[1], "the placement that letterbox or resize gives, float32 [6]", b.dtype(in[1]) == DType::Float32, 1,
           [](const Dims& shape) { return equal(shape[0], kPlacementSize); });
    return {b.map({count, 4}, [&](MapBuilder& m, const Dims& index) {
      const Expr axis = mod(index[1], 2);
      const Scalar corner = as_float(m.load(in[0], index));
      const Scalar shifted = corner - m.load(in[1], {axis});
      const Scalar scaled = shifted / m.load(in[1], {axis + 2});
      return clamped(scaled, 0.0, m.load(in[1], {axis + 4}));
    })};
  };
  return {.ranks = {2, 1}, .list_input = 0, .lower = lower};
}

Step crop(StepOptions& options) {
  const auto lower = [size = options.size()](Builder& b, const Operands& in) -> Operands {
    const Dims shape = expect_frame(b, in[0]);
    const Expr count = expect_boxes(b, in[1]);
    return {b.map({count, size[0], size[1], kColours}, [&](MapBuilder& m, const Dims& index) {
      const auto stretch = [&](int axis) {
        // The cast truncates, saturates, and makes NaN 0.
        const auto corner = [&](int which) { return cast(m.load(in[1], {index[0], which - axis}), DType::Int32); };
        const Scalar extent = cast(m.index(shape[axis]), DType::Int32);
        const Scalar last = extent - 1.0;
        const Scalar start = clamped(corner(1), 0.0, last);
        const Scalar least_end = start + 1.0;
        const Scalar length = clamped(corner(3), least_end, extent) - start;
        return Stretch{m.index(index[axis + 1]), m.index(size[axis]), start, length};
      };
      const Stretch down = stretch(0);
      return sample(m, in[0], shape, down, stretch(1), index[3]);
    })};
  };
  return {.ranks = {3, 2}, .list_input = 1, .role = Step::Role::Crops, .lower = lower};
}

Step normalize(StepOptions& options) {
  const double scale = options.numbers("scale", 1, 1.0 / 255)[0];
  const std::vector<double> means = options.numbers("mean", kColours, 0);
  const std::vector<double> deviations = options.numbers("std", kColours, 1);
  if (std::ranges::count(deviations, 0.0) > 0) fail(ErrorKind::InvalidArgument, "option \"std\": expected no zero");
  const bool swaps = options.choice("swap_channels", {"false", "true"}) == 1;
  const int channel_axis = options.choice("layout", {"nchw", "nhwc"}) == 0 ? 1 : 3;
  const DType dtype = options.choice("dtype", {"float32", "float16"}) == 0 ? DType::Float32 : DType::Float16;

  const auto lower = [=](Builder& b, const Operands& in) -> Operands {
    const int rank = b.rank(in[0]) == 3 ? 3 : 4;
    const Dims source = expect(b, in[0], "images as uint8 [count, height, width, channels] with 1, 3 or 4 channels",
                               b.dtype(in[0]) == DType::UInt8, rank,
                               [](const Dims& shape) { return has_known_channels(shape.back()); });
    Dims shape{rank == 3 ? Expr(1) : source[0], source[rank - 3], source[rank - 2]};
    shape.insert(shape.begin() + channel_axis, kColours);
    return {b.map(shape, [&](MapBuilder& m, Dims index) {
      const Expr channel = index[channel_axis];
      index.erase(index.begin() + channel_axis);
      index.push_back(source_channel(swaps ? kColours - 1 - channel : channel, source.back()));
      const Scalar pixel = as_float(m.load(in[0], Dims(index.end() - rank, index.end())));
      std::vector<Scalar> gains;
      std::vector<Scalar> offsets;
      for (int colour = 0; colour < kColours; ++colour) {
        gains.push_back(constant_like(pixel, scale / deviations[colour]));
        offsets.push_back(constant_like(pixel, means[colour] / deviations[colour]));
      }
      const Scalar scaled = pixel * pick(channel, gains);
      return cast(scaled - pick(channel, offsets), dtype);
    })};
  };
  return {.ranks = {4}, .list_input = 0, .lower = lower};
}

}  // namespace lw::pipeline
