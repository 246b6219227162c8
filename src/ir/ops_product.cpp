#include <algorithm>
#include <numeric>

#include "ir/ops.h"

namespace lw::ir {
namespace {

// With fewer, a load of 16 bytes would be partly padding.
constexpr int64_t kFewestChannelsOfAVolume = 16;

// What the matmul and convolution kernels serve. Other types become a map and a reduction.
bool has_product_kernels(DType operand, DType result) {
  return operand == DType::Float32 || is_half(operand) || (is_byte(operand) && result != operand);
}

void check_types(const Builder& b, Value x, Value y, Sums sums) {
  if (sums == Sums::Int32 ? is_byte(b.dtype(x)) && b.dtype(y) == DType::Int8 : b.dtype(x) == b.dtype(y)) return;
  fail(ErrorKind::InvalidModel, "cannot multiply {} by {}", name_of(b.dtype(x)), name_of(b.dtype(y)));
}

Dims joined(Dims front, std::span<const Expr> back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::vector<int> axes_from(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

DType result_type(const Builder& b, Value x, Sums sums) {
  return sums == Sums::Int32 ? DType::Int32 : sums == Sums::OfFloat8 ? DType::Float32 : b.dtype(x);
}

// The sum over the axes from `first_summed` of the product of two loads, accumulated in at least float32.
Value sum_of_products(Builder& b, const Dims& shape, int first_summed, Value x, Value y, DType dtype,
                      const std::function<std::pair<Dims, Dims>(const Dims&)>& indices) {
  const DType wide = is_half(dtype) ? DType::Float32 : dtype;
  const Value products = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const auto [at_x, at_y] = indices(index);
    const auto widened = [&](Scalar element) {
      return is_float(dtype) && is_byte(element.type()) ? apply(Op::FromFloat8, element) : cast(element, wide);
    };
    const Scalar left = widened(m.load(x, at_x));
    return left * widened(m.load(y, at_y));
  });
  const Value sums = reduce(b, Op::Add, products, axes_from(first_summed, static_cast<int>(shape.size())));
  return reshape(b, cast(b, sums, dtype), Dims(shape.begin(), shape.begin() + first_summed));
}

// [batch, heads, m, k] by [batch, heads, n, k].
Value matmul_primitive(Builder& b, Value x, Value y, DType dtype, const MatMul& primitive = {}) {
  const Dims left = b.shape(x);
  const Expr n = b.shape(y)[2];
  const auto fills_tiles = [](const Expr& size) { return size.constant().value_or(INT64_MAX) > 32; };
  if (dtype == DType::Float64 && std::ranges::all_of(Dims{left[2], n, left[3]}, fills_tiles)) {
    const Expr rows = left[0] * left[1];
    const Value sums =
        b.add(DoubleMatMul{}, {reshape(b, x, {rows, left[2], left[3]}), reshape(b, y, {rows, n, left[3]})}, dtype,
              {rows, left[2], n});
    return reshape(b, sums, {left[0], left[1], left[2], n});
  }
  if (!has_product_kernels(b.dtype(x), dtype) || left[3] == 0) return matmul_by_reduction(b, x, y, dtype);
  return b.add(primitive, {x, y}, dtype, {left[0], left[1], left[2], n});
}

// Over the last two axes of the window.
Conv in_two_axes(const Window& window, int64_t groups) {
  const auto last_two = [](const auto& list) { return std::array{list[list.size() - 2], list.back()}; };
  return {last_two(window.strides), last_two(window.dilations), last_two(window.pads_before),
          last_two(window.pads_after), groups};
}

Value convolution_2d(Builder& b, Value x, Value weights, const Window& window, int64_t groups, const Dims& counts,
                     DType dtype) {
  const Value images = transpose(b, x, {0, 2, 3, 1});
  const Value filters = transpose(b, weights, {0, 2, 3, 1});
  const Dims source = b.shape(images);
  const Dims shape{source[0], counts[0], counts[1], b.shape(weights)[0]};
  const Conv conv = in_two_axes(window, groups);
  const bool is_pointwise = window.sizes == std::vector<int64_t>{1, 1} && conv == Conv{.dilations = conv.dilations};
  Value result = 0;
  if (is_pointwise) {
    const Value rows = reshape(b, images, {1, 1, source[0] * source[1] * source[2], source[3]});
    result = reshape(b, matmul_primitive(b, rows, reshape(b, filters, {1, 1, shape[3], source[3]}), dtype), shape);
  } else {
    result = b.add(conv, {images, filters}, dtype, shape);
  }
  return transpose(b, result, {0, 3, 1, 2});
}

Value convolution_3d(Builder& b, Value x, Value weights, const Window& window, const Dims& counts, DType dtype) {
  const Dims in = b.shape(x);
  const Dims filters = b.shape(weights);
  const std::vector<int> channels_last{0, 2, 3, 4, 1};
  const Value images = reshape(b, transpose(b, x, channels_last), {in[0] * in[2], in[3], in[4], in[1]});
  const Value rows =
      reshape(b, transpose(b, weights, channels_last), {filters[0], filters[2] * filters[3], filters[4], filters[1]});
  Conv conv = in_two_axes(window, 1);
  conv.depth = {in[2],           counts[0],         window.pads_before[0], window.pads_after[0],
                window.sizes[0], window.strides[0], window.dilations[0]};
  const Value sums = b.add(conv, {images, rows}, dtype, {in[0] * counts[0], counts[1], counts[2], filters[0]});
  return transpose(b, reshape(b, sums, {in[0], counts[0], counts[1], counts[2], filters[0]}), {0, 4, 1, 2, 3});
}

Window without_first_axis(Window window) {
  for (auto* list : {&window.sizes, &window.strides, &window.dilations}) list->erase(list->begin());
  for (Dims* list : {&window.pads_before, &window.pads_after}) list->erase(list->begin());
  return window;
}

// The first spatial axis joins the images, and its taps join the channels of each group. That copies the input once for
// each tap, which costs little beside the arithmetic.
Value with_first_axis_folded(Builder& b, Value x, Value weights, Window window, int64_t groups, const Expr& count,
                             Sums sums) {
  const Dims source = b.shape(x);
  const Dims filters = b.shape(weights);
  const Expr& channels = filters[1];
  const Expr folded = channels * window.sizes[0];
  const Dims images = joined({source[0] * count, folded * groups}, std::span(source).subspan(3));
  const Value taps = b.map(images, [&](MapBuilder& m, const Dims& i) {
    const Dims image = unflatten_index(i[0], Dims{source[0], count});
    const Dims channel = unflatten_index(i[1], Dims{groups, window.sizes[0], channels});
    const Expr at = image[1] * window.strides[0] + channel[1] * window.dilations[0] - window.pads_before[0];
    const Scalar inside = m.condition(less_equal(0, at) * less(at, source[2]));
    return m.load(x, joined({image[0], channel[0] * channels + channel[2], at}, std::span(i).subspan(2)), inside);
  });
  const Value moved =
      b.map(joined({filters[0], folded}, std::span(filters).subspan(3)), [&](MapBuilder& m, const Dims& i) {
        return m.load(weights, joined({i[0], mod(i[1], channels), floor_div(i[1], channels)}, std::span(i).subspan(2)));
      });
  const Value sums_of_images = convolution(b, taps, moved, without_first_axis(std::move(window)), groups, sums);
  const Dims rest = b.shape(sums_of_images);
  return b.map(joined({source[0], filters[0], count}, std::span(rest).subspan(2)), [&](MapBuilder& m, const Dims& i) {
    return m.load(sums_of_images, joined({i[0] * count + i[2], i[1]}, std::span(i).subspan(3)));
  });
}

// The same tensor, with a size written another way; a requirement has made the two equal.
Value with_size(Builder& b, Value x, int axis, const Expr& size) { return slice(b, x, axis, 0, size); }

}  // namespace

Value matmul_by_reduction(Builder& b, Value x, Value y, DType dtype) {
  const Dims left = b.shape(x);
  return sum_of_products(b, {left[0], left[1], left[2], b.shape(y)[2], left[3]}, 4, x, y, dtype, [](const Dims& i) {
    return std::pair(Dims{i[0], i[1], i[2], i[4]}, Dims{i[0], i[1], i[3], i[4]});
  });
}

Value matmul(Builder& b, Value x, Value y, Sums sums) {
  check_types(b, x, y, sums);
  if (b.rank(x) == 0 || b.rank(y) == 0)
    fail(ErrorKind::InvalidModel, "a matrix product needs operands of rank 1 or more");
  Dims left = b.shape(x);
  Dims right = b.shape(y);
  Dims kept;  // the axes of the result after its batch
  if (left.size() == 1) {
    left.insert(left.begin(), 1);
  } else {
    kept.push_back(left[left.size() - 2]);
  }
  if (right.size() == 1) {
    right.emplace_back(1);
  } else {
    kept.push_back(right.back());
  }
  const Expr m = left[left.size() - 2];
  const Expr n = right.back();
  const Expr right_k = right[right.size() - 2];
  b.require(equal(left.back(), right_k), "cannot multiply {} columns by {} rows", {left.back(), right_k});
  const Expr k = right_k.constant() ? right_k : left.back();

  const int right_rank = static_cast<int>(right.size());
  std::vector<int> swap_last = axes_from(0, right_rank);
  std::swap(swap_last[right_rank - 1], swap_last[right_rank - 2]);
  x = with_size(b, reshape(b, x, left), static_cast<int>(left.size()) - 1, k);
  y = with_size(b, transpose(b, reshape(b, y, right), swap_last), right_rank - 1, k);

  const Dims right_batch(right.begin(), right.end() - 2);
  const Dims batch = broadcast_shapes(b, Dims(left.begin(), left.end() - 2), right_batch);
  if (k == 1 && is_float(b.dtype(x)) && result_type(b, x, sums) == b.dtype(x)) {
    const Value columns = transpose(b, y, swap_last);
    return reshape(b, binary(b, Op::Mul, x, columns), joined(batch, kept));
  }
  if (product(right_batch) == 1) {
    x = reshape(b, x, {1, 1, product(batch) * m, k});
    y = reshape(b, y, {1, 1, n, k});
  } else {
    const Expr heads = batch.size() > 1 ? batch.back() : 1;
    const Expr outer = batch.size() > 1 ? product(std::span(batch).first(batch.size() - 1)) : batch[0];
    x = reshape(b, broadcast_to(b, x, joined(batch, Dims{m, k})), {outer, heads, m, k});
    y = reshape(b, broadcast_to(b, y, joined(batch, Dims{n, k})), {outer, heads, n, k});
  }
  const MatMul primitive{sums == Sums::Unrounded ? LeastPrecision::Float32 : LeastPrecision::Half};
  return reshape(b, matmul_primitive(b, x, y, result_type(b, x, sums), primitive), joined(batch, kept));
}

Dims window_counts(Builder& b, const Dims& shape, const Window& window) {
  Dims counts;
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    const Expr padded = shape.at(axis + 2) + window.pads_before[axis] + window.pads_after[axis];
    const Expr reach = Expr(window.sizes[axis] - 1) * window.dilations[axis] + 1;
    b.require(less_equal(reach, padded), "a window of {} does not fit in a size of {}, padding included",
              {reach, padded});
    // The max changes no valid size, and lets index arithmetic rely on the sign.
    counts.push_back(max(floor_div(padded - reach, window.strides[axis]) + 1, 0));
  }
  return counts;
}

Value windows(Builder& b, Value x, const Window& window, const Dims& counts, Number padding) {
  const Dims source = b.shape(x);
  const Dims shape = joined(joined({source[0], source[1]}, counts), to_dims(window.sizes));
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    Dims at{index[0], index[1]};
    Expr inside = 1;
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      at.push_back(index[2 + axis] * window.strides[axis] + index[2 + counts.size() + axis] * window.dilations[axis] -
                   window.pads_before[axis]);
      inside = inside * less_equal(0, at.back()) * less(at.back(), source[2 + axis]);
    }
    const Scalar mask = m.condition(inside);
    return m.select(mask, m.load(x, at, mask), m.constant(padding, b.dtype(x)));
  });
}

Value convolution(Builder& b, Value x, Value weights, const Window& window, int64_t groups, Sums sums) {
  check_types(b, x, weights, sums);
  const DType dtype = result_type(b, x, sums);
  const size_t spatial = window.sizes.size();
  Dims filters = b.shape(weights);
  if (b.shape(x).size() != spatial + 2 || filters.size() != spatial + 2 || groups < 1) {
    fail(ErrorKind::InvalidModel, "cannot convolve {} with {} in {} groups", b.format(b.shape(x)), b.format(filters),
         groups);
  }
  b.require(equal(b.shape(x)[1], filters[1] * groups), "the input has {} channels, and the weights are for {}",
            {b.shape(x)[1], filters[1] * groups});
  b.require(equal(mod(filters[0], groups), 0), "{} filters do not divide into {} groups", {filters[0], groups});
  for (size_t axis = 0; axis < spatial; ++axis) {
    b.require(equal(filters[axis + 2], window.sizes[axis]), "the weights are {} wide, and the kernel {}",
              {filters[axis + 2], window.sizes[axis]});
  }
  x = with_size(b, x, 1, filters[1] * groups);
  const Dims source = b.shape(x);
  const Dims counts = window_counts(b, source, window);

  // A depthwise convolution has too little to sum for a matrix unit.
  const bool suits_kernels = has_product_kernels(b.dtype(x), dtype) && constant_shape(filters) &&
                             product(filters) != 0 && (groups == 1 || filters[1] != 1);
  // A long window over a few channels of a signal would be mostly padding, as channels are loaded 16 bytes at a time.
  const bool is_mostly_padding = spatial == 1 && groups == 1 && filters[1] == 1 && window.sizes[0] >= 16;
  if (suits_kernels && spatial == 3 && groups == 1 && window.sizes[0] > 1 &&
      filters[1].constant_term() >= kFewestChannelsOfAVolume)
    return convolution_3d(b, x, weights, window, counts, dtype);
  if (suits_kernels && (spatial > 2 || is_mostly_padding))
    return with_first_axis_folded(b, x, weights, window, groups, counts[0], sums);
  if (suits_kernels && spatial == 0 && groups == 1) {
    const auto aligned = [&](Value rows) {
      return pad(b, rows, Dims(2), {0, mod(-filters[1], 16)}, fill(b, {}, 0, b.dtype(rows)));
    };
    return matmul(b, aligned(x), transpose(b, aligned(weights), {1, 0}), sums);
  }
  if (suits_kernels && spatial == 2) return convolution_2d(b, x, weights, window, groups, counts, dtype);
  if (suits_kernels && spatial == 1) {
    const Window flat{{1, window.sizes[0]},
                      {1, window.strides[0]},
                      {1, window.dilations[0]},
                      {0, window.pads_before[0]},
                      {0, window.pads_after[0]}};
    x = reshape(b, x, {source[0], source[1], 1, source[2]});
    weights = reshape(b, weights, {filters[0], filters[1], 1, filters[2]});
    return reshape(b, convolution_2d(b, x, weights, flat, groups, {1, counts[0]}, dtype),
                   {source[0], filters[0], counts[0]});
  }

  const Value patches = windows(b, x, window, counts, number_of(0, b.dtype(x)));
  const Dims shape = joined(joined({source[0], filters[0]}, counts), std::span(filters).subspan(1));
  return sum_of_products(b, shape, static_cast<int>(spatial) + 2, patches, weights, dtype, [&](const Dims& index) {
    const std::span<const Expr> all(index);
    const Expr channel = floor_div(index[1], floor_div(filters[0], groups)) * filters[1] + index[spatial + 2];
    return std::pair(joined(joined({index[0], channel}, all.subspan(2, spatial)), all.last(spatial)),
                     joined({index[1]}, all.last(spatial + 1)));
  });
}

}  // namespace lw::ir
