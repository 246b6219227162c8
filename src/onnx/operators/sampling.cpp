// Reading an image at coordinates from a tensor.
#include "onnx/operators/interpolation.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

struct Sampler {
  std::string_view mode;
  std::string_view padding;
  bool aligns_corners = false;

  Scalar reflect(MapBuilder& m, Scalar x, const Expr& extent) const {
    const double low = aligns_corners ? 0 : -0.5;
    const Scalar span = real_of(m, aligns_corners ? max(extent - 1, 1) : extent);
    const Scalar phase = apply(Op::Rem, apply(Op::Abs, x - low), span * 2.0);
    return apply(Op::Min, phase, span * 2.0 - phase) + low;
  }

  // `grid` is -1 at one end of the axis and 1 at the other.
  std::vector<Tap> taps(MapBuilder& m, Scalar grid, const Expr& extent) const {
    Scalar x =
        aligns_corners ? (grid + 1.0) * 0.5 * real_of(m, extent - 1) : ((grid + 1.0) * real_of(m, extent) - 1.0) * 0.5;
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
    const std::function<Scalar(const Dims&)> sample = [&](const Dims& source) {
      const auto axis = static_cast<int>(source.size());
      if (axis == b.rank(x)) return widen(m.load(x, source));
      // The grid lists the last axis first.
      const Scalar coordinate = m.load(grid, joined({{index[0]}, part(index, 2), {b.rank(x) - 1 - axis}}));
      Scalar sum = m.constant(0.0, widened(b.dtype(x)));
      for (const Tap& tap : sampler.taps(m, cast(coordinate, DType::Float32), in[axis])) {
        Scalar term =
            sample(joined({source, {clamped_index(m, tap.position, in[axis])}})) * cast(tap.weight, sum.type());
        if (sampler.padding == "zeros")
          term = select(lies_inside(m, tap.position, in[axis]), term, constant_like(term, 0));
        sum = sum + term;
      }
      return sum;
    };
    return cast(sample(part(index, 0, 2)), b.dtype(x));
  });
}

constexpr Operator kSamplingOperators[] = {
    {"GridSample", lower_grid_sample},
};

}  // namespace

Family sampling_operators() { return kSamplingOperators; }

}  // namespace lw::onnx
