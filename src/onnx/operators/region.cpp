// Pooling an image over regions whose corners come from a tensor.
#include "onnx/operators/interpolation.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

// An index is [region, channel, bin's row, bin's column]. Axis 0 is the image's rows, and axis 1 its columns.
class RoiAlign {
 public:
  RoiAlign(Builder& b, Call& call)
      : b_(b),
        x_(call.input(0)),
        regions_(call.input(1)),
        images_(bounded_input(b, call, 2)),
        in_(shape_of_rank(b, x_, "the input", 4, 4)),
        shape_{shape_of_rank(b, regions_, "the tensor of regions", 2, 2)[0], in_[1],
               check_positive("output_height", call.integer("output_height", 1)),
               check_positive("output_width", call.integer("output_width", 1))},
        ratio_(call.integer("sampling_ratio", 0)),
        is_shifted_(call.opset() >= 16 &&
                    call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel"),
        combine_(call.choice("mode", {"avg", "max"}) == "avg" ? Op::Add : Op::Max),
        scale_(call.real("spatial_scale", 1)),
        image_check_(b.add_check(call.input_name(2), in_[0])) {
    require_equal(b, "a region's number of coordinates", b.shape(regions_)[1], 4);
    require_equal(b, "the number of batch indices", shape_of_rank(b, images_, "batch_indices", 1, 1)[0], shape_[0]);
    if (ratio_ != 0) check_positive("sampling_ratio", ratio_);
    for (const Expr& extent : in_) require_readable(b, extent, shape_);
  }

  Value pooled() const {
    return ir::cast(b_, ratio_ != 0 ? with_fixed_samples() : with_adaptive_samples(), b_.dtype(x_));
  }

 private:
  static constexpr int64_t kMostSamples = int64_t{1} << 20U;

  struct Place {
    Scalar at;       // within the image
    Scalar is_near;  // or else the sample counts as 0
  };

  Scalar edge(MapBuilder& m, const Dims& index, int axis, int side) const {
    const Scalar given = cast(m.load(regions_, {index[0], 1 - axis + 2 * side}), DType::Float32);
    return unfused(given * scale_) - (is_shifted_ ? 0.5 : 0);
  }

  Scalar bin_size(MapBuilder& m, const Dims& index, int axis) const {
    const Scalar length = edge(m, index, axis, 1) - edge(m, index, axis, 0);
    return (is_shifted_ ? length : apply(Op::Max, length, 1.0)) / real_of(m, shape_[axis + 2]);
  }

  Scalar samples_along(MapBuilder& m, const Dims& index, int axis) const {
    return ratio_ != 0 ? real_of(m, ratio_) : apply(Op::Max, apply(Op::Ceil, bin_size(m, index, axis)), 0.0);
  }

  Place place_of(MapBuilder& m, const Dims& index, int axis, Scalar sample) const {
    const Scalar bin = bin_size(m, index, axis);
    const Scalar at = edge(m, index, axis, 0) + unfused(real_of(m, index[axis + 2]) * bin) +
                      (sample + 0.5) * bin / samples_along(m, index, axis);
    return {apply(Op::Min, apply(Op::Max, at, 0.0), real_of(m, in_[axis + 2] - 1)),
            apply(Op::And, apply(Op::LessEqual, -1.0, at), apply(Op::LessEqual, at, real_of(m, in_[axis + 2])))};
  }

  Dims plane(MapBuilder& m, const Dims& index) const {
    return {m.checked_index(m.load(images_, {index[0]}), in_[0], image_check_), index[1]};
  }

  Scalar sample(MapBuilder& m, const Dims& index, const std::array<Scalar, 2>& number) const {
    const Place row = place_of(m, index, 0, number[0]);
    const Place column = place_of(m, index, 1, number[1]);
    const Scalar value = bilinear(m, x_, in_, plane(m, index), {row.at, column.at}, combine_);
    return select(apply(Op::And, row.is_near, column.is_near), value, constant_like(value, 0));
  }

  // The row and the column of a step through a grid.
  static std::array<Scalar, 2> in_grid(MapBuilder& m, const Expr& step, Scalar width) {
    const Scalar row = apply(Op::Floor, (real_of(m, step) + 0.5) / width);
    return {row, real_of(m, step) - row * width};
  }

  Value with_fixed_samples() const {
    const Value points = b_.map(joined({shape_, {ratio_, ratio_}}), [&](MapBuilder& m, const Dims& index) {
      return sample(m, index, {real_of(m, index[4]), real_of(m, index[5])});
    });
    return drop_axes(b_, combine_ == Op::Add ? ir::mean(b_, points, {4, 5}) : ir::reduce(b_, Op::Max, points, {4, 5}),
                     {4, 5});
  }

  Value with_adaptive_samples() const {
    const int is_modest = b_.add_check(text("a bin of a region takes {{}} samples, and the most is {}", kMostSamples));
    const auto count = [&](MapBuilder& m, const Dims& index) {
      const Scalar samples = cast(samples_along(m, index, 0) * samples_along(m, index, 1), DType::Int64);
      return m.checked(samples, apply(Op::LessEqual, samples, static_cast<double>(kMostSamples)), is_modest, samples);
    };
    const auto term = [&](MapBuilder& m, const Dims& index, const Expr& step, Scalar /*is_needed*/) {
      return sample(m, index, in_grid(m, step, samples_along(m, index, 1)));
    };
    const Value totals =
        combine_ == Op::Add ? sums_by_pixels() : reduce_ragged(b_, combine_, shape_, kMostSamples, count, term);
    return b_.map(shape_, [&](MapBuilder& m, const Dims& index) {
      const Scalar total = m.load(totals, index);
      const Scalar samples = cast(count(m, index), total.type());
      return select(apply(Op::Less, 0.0, samples), combine_ == Op::Add ? total / samples : total,
                    constant_like(total, 0));
    });
  }

  static Dims bin_along(int axis, const Dims& region_and_bin) {
    return with({region_and_bin[0], 0, 0, 0}, axis + 2, region_and_bin[1]);
  }

  // [region, bin, pixel]: what all of a bin's samples take from each row, or each column.
  Value weights_along(int axis) const {
    const auto count = [&](MapBuilder& m, const Dims& i) {
      return cast(samples_along(m, bin_along(axis, i), axis), DType::Int64);
    };
    const auto term = [&](MapBuilder& m, const Dims& i, const Expr& step, Scalar /*is_needed*/) {
      const auto [at, is_near] = place_of(m, bin_along(axis, i), axis, real_of(m, step));
      return select(is_near, apply(Op::Max, 1.0 - apply(Op::Abs, at - real_of(m, i[2])), 0.0), constant_like(at, 0));
    };
    return reduce_ragged(b_, Op::Add, {shape_[0], shape_[axis + 2], in_[axis + 2]}, kMostSamples, count, term);
  }

  // [region, bin, 2]: the first row or column that has a weight, and how many do.
  Value spans_along(int axis) const {
    return b_.map({shape_[0], shape_[axis + 2], 2}, [&](MapBuilder& m, const Dims& i) {
      const Dims index = bin_along(axis, i);
      const Scalar first = apply(Op::Floor, place_of(m, index, axis, real_of(m, 0)).at);
      const Scalar last = apply(Op::Ceil, place_of(m, index, axis, samples_along(m, index, axis) - 1.0).at);
      return select(m.condition(i[2]), apply(Op::Max, last - first + 1.0, 0.0), first);
    });
  }

  // A pixel's weight in a sum is its row's times its column's, so each is read once, and no sample is placed again.
  Value sums_by_pixels() const {
    const std::array weights{weights_along(0), weights_along(1)};
    const std::array spans{spans_along(0), spans_along(1)};
    const auto span = [&](MapBuilder& m, const Dims& i, int axis, int part) {
      return m.load(spans.at(axis), {i[0], i[axis + 2], part});
    };
    const auto count = [&](MapBuilder& m, const Dims& i) {
      return cast(span(m, i, 0, 1), DType::Int64) * cast(span(m, i, 1, 1), DType::Int64);
    };
    const auto term = [&](MapBuilder& m, const Dims& i, const Expr& step, Scalar /*is_needed*/) {
      const auto [down, across] = in_grid(m, step, span(m, i, 1, 1));
      const Expr row = clamped_index(m, span(m, i, 0, 0) + down, in_[2]);
      const Expr column = clamped_index(m, span(m, i, 1, 0) + across, in_[3]);
      const Scalar pixel = widen(m.load(x_, joined({plane(m, i), {row, column}})));
      return pixel *
             cast(m.load(weights[0], {i[0], i[2], row}) * m.load(weights[1], {i[0], i[3], column}), pixel.type());
    };
    return reduce_ragged(b_, Op::Add, shape_, 4 * kMostSamples, count, term);
  }

  Builder& b_;
  const Value x_, regions_, images_;
  const Dims in_, shape_;
  const int64_t ratio_;
  const bool is_shifted_;
  const Op combine_;
  const double scale_;
  const int image_check_;
};

Value lower_roi_align(Builder& b, Call& call) { return RoiAlign(b, call).pooled(); }

constexpr Operator kRegionOperators[] = {{"RoiAlign", lower_roi_align}};

}  // namespace

Family region_operators() { return kRegionOperators; }

}  // namespace lw::onnx
