// Resize and Upsample, one axis at a time. Given sizes, the nearest element is found in integers, so that a tie is one.
// Other coordinates are computed in float32, as ONNX Runtime does: that a scale of 1.2 is not quite 6 / 5 then rounds
// away alike.
#include <algorithm>
#include <cmath>

#include "onnx/operators/interpolation.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

struct Method {
  std::string_view mode;
  std::string_view coordinates = "asymmetric";
  std::string_view rounding = "legacy";  // before opset 11: down when enlarging, up when shrinking
  double cubic_slope = -0.75;
  bool excludes_outside = false;
  bool antialiases = false;
  double extrapolated = 0;
};

struct Fraction {
  Expr numerator;
  Expr denominator;
};

struct AxisChange {
  int axis = 0;
  Expr size;
  std::optional<float> scale;  // as given, or else
  Fraction ratio;              // of two sizes
  std::optional<Value> crop;   // for tf_crop_and_resize: the start and the end, as fractions of the axis
};

// floor(extent * scale), as float32 gives it.
Expr scaled_size(const Expr& extent, float scale) {
  if (!(scale > 0 && std::isfinite(scale))) fail(ErrorKind::InvalidModel, "a scale is {}", scale);
  if (scale >= 0x1p20F) fail(ErrorKind::Unsupported, "the scale {} is too large", scale);
  if (const auto fixed = extent.constant(); fixed && *fixed < (int64_t{1} << 40)) {
    return static_cast<int64_t>(static_cast<float>(*fixed) * scale);
  }
  // Where the float is just below its fraction, the product's rounding would decide the size.
  for (int denominator = 1; denominator <= 1024; ++denominator) {
    const double numerator = std::floor(static_cast<double>(scale) * denominator);
    if (static_cast<float>(numerator / denominator) == scale) {
      return floor_div(extent * static_cast<int64_t>(numerator), denominator);
    }
  }
  fail(ErrorKind::Unsupported, "the scale {} is not supported on an axis of free size; give sizes instead", scale);
}

Scalar scale_of(MapBuilder& m, const AxisChange& change) {
  if (change.scale) return m.constant(*change.scale, DType::Float32);
  return real_of(m, change.ratio.numerator) / real_of(m, change.ratio.denominator);
}

Scalar source_coordinate(MapBuilder& m, const Method& method, const AxisChange& change, const Expr& extent,
                         const Expr& position) {
  const Scalar x = real_of(m, position);
  const Scalar scale = scale_of(m, change);
  if (change.crop) {
    const Scalar start = m.load(*change.crop, {0});
    const Scalar end = m.load(*change.crop, {1});
    const Scalar last = real_of(m, extent - 1);
    return select(m.condition(less(1, change.size)),
                  unfused(start * last) + x * (end - start) * last / real_of(m, max(change.size - 1, 1)),
                  unfused((start + end) * 0.5 * last));
  }
  if (method.coordinates == "asymmetric") return x / scale;
  if (method.coordinates == "align_corners") return x * real_of(m, extent - 1) / real_of(m, max(change.size - 1, 1));
  if (method.coordinates == "tf_half_pixel_for_nn") return select(apply(Op::Equal, scale, 1.0), x, (x + 0.5) / scale);
  const Scalar centred = (x + 0.5) / scale - 0.5;
  if (method.coordinates == "half_pixel") return centred;
  if (method.coordinates == "pytorch_half_pixel") {
    return select(m.condition(less(1, change.size)), centred, constant_like(x, 0));
  }
  if (!change.scale && change.ratio.denominator == extent && change.ratio.numerator == change.size) return centred;
  const Scalar length = real_of(m, extent);
  const Scalar offset = length * 0.5 * (1.0 - real_of(m, change.size) / (scale * length));
  const auto wide = [](Scalar v) { return cast(v, DType::Float64); };
  return cast(wide(offset) + wide(x + 0.5) / wide(scale) - 0.5, DType::Float32);
}

Scalar round_coordinate(Scalar x, std::string_view rounding, Scalar scale) {
  constexpr double kTieWidth = 1e-6;  // ONNX Runtime's allowance for the rounding of x
  const Scalar down = apply(Op::Floor, x);
  const Scalar up = apply(Op::Ceil, x);
  if (rounding == "floor") return down;
  if (rounding == "ceil") return up;
  if (rounding == "round_prefer_floor") return select(apply(Op::LessEqual, x - down - 0.5, kTieWidth), down, up);
  if (rounding == "round_prefer_ceil") return select(apply(Op::LessEqual, -kTieWidth, x - down - 0.5), up, down);
  return select(apply(Op::Less, scale, 1.0), up, down);
}

// source_coordinate, exactly, where the scale is a ratio.
Fraction exact_coordinate(std::string_view coordinates, const AxisChange& change, const Expr& extent,
                          const Expr& position) {
  const auto& [to, from] = change.ratio;
  if (coordinates == "asymmetric") return {position * from, to};
  if (coordinates == "align_corners") return {position * (extent - 1), max(change.size - 1, 1)};
  const Expr centre = (position * 2 + 1) * from;
  // An axis that keeps its size, such as the batch, is not shifted.
  if (coordinates == "tf_half_pixel_for_nn") return {centre - equal(to, from) * from, to * 2};
  if (coordinates == "half_pixel_symmetric") return {centre - change.size * from + (extent - 1) * to, to * 2};
  return {(centre - to) * (coordinates == "pytorch_half_pixel" ? less(1, change.size) : 1), to * 2};
}

Expr nearest_position(const Method& method, const AxisChange& change, const Expr& extent, const Expr& position) {
  const auto [numerator, denominator] = exact_coordinate(method.coordinates, change, extent, position);
  const Expr rounded = method.rounding == "floor"  ? floor_div(numerator, denominator)
                       : method.rounding == "ceil" ? ceil_div(numerator, denominator)
                       : method.rounding == "round_prefer_ceil"
                           ? floor_div(numerator * 2 + denominator, denominator * 2)
                           : ceil_div(numerator * 2 - denominator, denominator * 2);
  return max(min(rounded, extent - 1), 0);
}

// The factor, where the change only repeats each element, and so is a view.
std::optional<int64_t> repetition(const Method& method, const AxisChange& change, const Expr& extent) {
  if (change.crop) return {};
  const std::optional<Expr> ratio = extent == 0 ? std::nullopt : exact_div(change.size, extent);
  const int64_t factor = ratio ? ratio->constant().value_or(0) : 0;
  const bool is_scale = change.scale ? *change.scale == static_cast<float>(factor)
                                     : change.ratio.numerator == change.ratio.denominator * factor;
  if (factor < 1 || !is_scale) return {};
  if (factor == 1) return factor;
  const bool rounds_down = method.rounding == "floor" || method.rounding == "legacy";
  const bool from_corner = method.coordinates == "asymmetric" || method.coordinates == "tf_half_pixel_for_nn";
  const bool from_centre = !from_corner && method.coordinates != "align_corners";
  const bool repeats = (from_corner && rounds_down) || (from_centre && method.rounding.starts_with("round"));
  return method.mode == "nearest" && repeats ? std::optional(factor) : std::nullopt;
}

// When shrinking, the filter widens to cover all the elements that one result stands for.
Value antialias_axis(Builder& b, Value x, const Method& method, const AxisChange& change) {
  const Expr extent = b.shape(x)[change.axis];
  const Dims shape = with(b.shape(x), change.axis, change.size);
  const bool is_cubic = method.mode == "cubic";
  const Expr widening = change.scale ? static_cast<int64_t>(std::min(std::ceil(1 / *change.scale), 0x1p31F))
                                     : ceil_div(change.ratio.denominator, max(change.ratio.numerator, 1));
  const Expr reach = widening * (is_cubic ? 2 : 1);
  const auto tap_position = [&](MapBuilder& m, const Expr& position, const Expr& tap) {
    return apply(Op::Floor, source_coordinate(m, method, change, extent, position)) + real_of(m, tap + 1 - reach);
  };
  Value weights = b.map({change.size, reach * 2}, [&](MapBuilder& m, const Dims& i) {
    const Scalar position = tap_position(m, i[0], i[1]);
    const Scalar distance = apply(Op::Abs, position - source_coordinate(m, method, change, extent, i[0])) *
                            apply(Op::Min, scale_of(m, change), 1.0);
    const Scalar weight = is_cubic ? select(apply(Op::Less, distance, 1.0), cubic_near(distance, method.cubic_slope),
                                            cubic_far(apply(Op::Min, distance, 2.0), method.cubic_slope))
                                   : apply(Op::Max, 1.0 - distance, 0.0);
    return method.excludes_outside ? select(lies_inside(m, position, extent), weight, constant_like(weight, 0))
                                   : weight;
  });
  weights = ir::binary(b, Op::Div, weights, ir::reduce(b, Op::Add, weights, {1}));
  const Value terms = b.map(joined({shape, {reach * 2}}), [&](MapBuilder& m, const Dims& i) {
    const Expr source = clamped_index(m, tap_position(m, i[change.axis], i.back()), extent);
    return m.load(x, with(part(i, 0, shape.size()), change.axis, source)) *
           cast(m.load(weights, {i[change.axis], i.back()}), b.dtype(x));
  });
  return drop_axes(b, ir::reduce(b, Op::Add, terms, {b.rank(x)}), {b.rank(x)});
}

// Replaces the results that a crop takes from outside an axis of `extent`.
Value extrapolate(Builder& b, Value y, const Method& method, const AxisChange& change, const Expr& extent) {
  return b.map(b.shape(y), [&](MapBuilder& m, const Dims& index) {
    const Scalar source = source_coordinate(m, method, change, extent, index[change.axis]);
    const Scalar is_outside =
        apply(Op::Or, apply(Op::Less, source, 0.0), apply(Op::Less, real_of(m, extent - 1), source));
    return select(is_outside, m.constant(method.extrapolated, b.dtype(y)), m.load(y, index));
  });
}

Value resize_axis(Builder& b, Value x, const Method& method, const AxisChange& change) {
  const int axis = change.axis;
  const Expr extent = b.shape(x)[axis];
  const Dims shape = with(b.shape(x), axis, change.size);
  require_sizes(b, shape);
  if (const std::optional<int64_t> factor = repetition(method, change, extent)) {
    return b.map(shape,
                 [&](MapBuilder& m, const Dims& i) { return m.load(x, with(i, axis, floor_div(i[axis], *factor))); });
  }
  require_readable(b, extent, shape);
  if (method.mode == "nearest" && !change.scale && !change.crop && ir::product(shape) != 0) {
    return b.map(shape, [&](MapBuilder& m, const Dims& i) {
      return m.load(x, with(i, axis, nearest_position(method, change, extent, i[axis])));
    });
  }
  if (method.antialiases && method.mode != "nearest") return antialias_axis(b, x, method, change);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const auto read = [&](Scalar position) { return m.load(x, with(index, axis, clamped_index(m, position, extent))); };
    const Scalar source = source_coordinate(m, method, change, extent, index[axis]);
    if (method.mode == "nearest") return read(round_coordinate(source, method.rounding, scale_of(m, change)));

    const bool is_cubic = method.mode == "cubic";
    const bool renormalises = is_cubic && method.excludes_outside;
    Scalar sum = m.constant(0.0, b.dtype(x));
    Scalar total_weight = sum;
    for (const Tap& tap : is_cubic ? cubic_taps(source, method.cubic_slope) : linear_taps(source)) {
      Scalar weight = cast(tap.weight, b.dtype(x));
      if (renormalises) weight = select(lies_inside(m, tap.position, extent), weight, constant_like(weight, 0));
      sum = sum + read(tap.position) * weight;
      total_weight = total_weight + weight;
    }
    return renormalises ? sum / total_weight : sum;
  });
}

Value resize(Builder& b, Value x, const Method& method, const std::vector<AxisChange>& changes) {
  const DType dtype = b.dtype(x);
  if (method.mode != "nearest") {
    // Quantised models interpolate bytes, and ONNX Runtime truncates the result.
    const bool is_quantized =
        (dtype == DType::Int8 || dtype == DType::UInt8) && method.mode != "cubic" && !method.antialiases;
    if (!is_float(dtype) && !is_quantized)
      fail(ErrorKind::Unsupported, "interpolating {} is not supported", name_of(dtype));
    x = is_quantized ? ir::cast(b, x, DType::Float32) : widen(b, x);
  }
  const Dims extents = b.shape(x);
  for (const AxisChange& change : changes) x = resize_axis(b, x, method, change);
  for (const AxisChange& change : changes) {
    if (change.crop) x = extrapolate(b, x, method, change, extents[change.axis]);
  }
  return ir::cast(b, x, dtype);
}

std::vector<AxisChange> by_scales(const Dims& shape, const std::vector<int>& axes, const std::vector<double>& scales) {
  check_count("scales", scales.size(), axes.size());
  std::vector<AxisChange> changes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto scale = static_cast<float>(scales[i]);
    changes.push_back({axes[i], scale == 1 ? shape[axes[i]] : scaled_size(shape[axes[i]], scale), scale});
  }
  return changes;
}

std::vector<AxisChange> by_sizes(const Dims& shape, const std::vector<int>& axes, const Dims& sizes,
                                 std::string_view policy) {
  check_count("sizes", sizes.size(), axes.size());
  std::vector<AxisChange> changes;
  changes.reserve(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) changes.push_back({axes[i], sizes[i], {}, {sizes[i], shape[axes[i]]}});
  if (policy == "stretch" || changes.empty()) return changes;

  for (const AxisChange& change : changes) {
    if (change.size.constant() < 1 || change.ratio.denominator.constant() < 1)
      fail(ErrorKind::Unsupported, "keeping the aspect ratio needs fixed, positive sizes");
  }
  const auto [least, most] = std::ranges::minmax(changes, [](const AxisChange& x, const AxisChange& y) {
    return less(x.ratio.numerator * y.ratio.denominator, y.ratio.numerator * x.ratio.denominator) == 1;
  });
  const Fraction ratio = policy == "not_larger" ? least.ratio : most.ratio;
  for (AxisChange& change : changes) {
    const Expr size = floor_div(shape[change.axis] * ratio.numerator * 2 + ratio.denominator, ratio.denominator * 2);
    change = {change.axis, size, {}, ratio};
  }
  return changes;
}

Value lower_upsample(Builder& b, Call& call) {
  const Value x = call.input(0);
  std::vector<double> scales;
  if (call.has("scales")) {
    for (const float scale : call.reals("scales")) scales.push_back(scale);
  } else {
    scales = call.reals_input(1, "scales");
  }
  const Method method{call.choice("mode", {"nearest", "linear", "bilinear"})};
  return resize(b, x, method, by_scales(b.shape(x), axis_range(0, b.rank(x)), scales));
}

Value lower_resize(Builder& b, Call& call) {
  if (call.opset() < 11) return lower_upsample(b, call);
  const Value x = call.input(0);
  const Method method{call.choice("mode", {"nearest", "linear", "cubic"}),
                      call.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                      call.real("cubic_coeff_a", -0.75),
                      call.flag("exclude_outside"),
                      call.flag("antialias"),
                      call.real("extrapolation_value", 0)};
  call.ignore_input(1);  // unless it crops

  std::vector<int> axes = to_axes(call.integers("axes", Shape()), b.rank(x));
  if (axes.empty()) axes = axis_range(0, b.rank(x));
  const std::string_view policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::vector<double> scales = call.has_input(2) ? call.reals_input(2, "scales") : std::vector<double>();
  const Dims sizes = call.has_input(3) ? call.sizes_input(3, "sizes") : Dims();
  if (scales.empty() == sizes.empty()) fail(ErrorKind::InvalidModel, "it needs either scales or sizes");
  const Dims shape = b.shape(x);
  std::vector<AxisChange> changes =
      sizes.empty() ? by_scales(shape, axes, scales) : by_sizes(shape, axes, sizes, policy);
  if (method.coordinates == "tf_crop_and_resize") {
    if (sizes.empty() || method.antialiases) fail(ErrorKind::Unsupported, "cropping needs sizes, and no antialias");
    const Value region = ir::cast(b, call.input(1), DType::Float32);
    const int64_t count = std::ssize(changes);
    require_equal(b, "the length of roi", shape_of_rank(b, region, "roi", 1, 1)[0], 2 * count);
    for (int64_t i = 0; i < count; ++i) changes[i].crop = ir::slice(b, region, 0, i, 2, count);
  }
  return resize(b, x, method, changes);
}

constexpr Operator kResizeOperators[] = {
    {"Resize", lower_resize},
    {"Upsample", lower_upsample},
};

}  // namespace

Family resize_operators() { return kResizeOperators; }

}  // namespace lw::onnx
