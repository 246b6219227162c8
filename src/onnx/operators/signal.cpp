// Fourier transforms, and their windows. A length that ir::Fourier does not serve is made of ones that it does, or is a
// product with a matrix of sines and cosines.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

// A matrix grows with the square of its transform's length.
constexpr int64_t kLongestMatrix = 512;
constexpr int64_t kLongestTransform = int64_t{1} << 28U;

// The phase of a bin is often taken as atan(imaginary / real), which is NaN where float32 cancels a faint bin to 0. So
// the transform of a real signal is summed in float64 up to this length, and beyond it the bins that are real are.
constexpr int64_t kLongestInFloat64 = 64;
constexpr double kTurn = 2 * std::numbers::pi;

Expr size_input(Call& call, size_t position, std::string_view role) {
  const Dims sizes = call.sizes_input(position, role);
  check_count(role, sizes.size(), 1);
  return sizes[0];
}

Scalar double_of(MapBuilder& m, const Expr& value) { return cast(m.index(value), DType::Float64); }

// constant - first * cos(angle) + second * cos(2 angle).
Value cosine_window(Builder& b, Call& call, double constant, double first, double second) {
  const Expr size = size_input(call, 0, "size");
  require_sizes(b, {size});
  const Expr period = call.flag("periodic", true) ? size : size - 1;
  const DType dtype = call.dtype("output_datatype", DType::Float32);
  return b.map({size}, [&](MapBuilder& m, const Dims& index) {
    const Scalar angle = double_of(m, index[0]) * kTurn / double_of(m, period);
    return cast(constant - apply(Op::Cos, angle) * first + apply(Op::Cos, angle * 2.0) * second, dtype);
  });
}

Value lower_hann_window(Builder& b, Call& call) { return cosine_window(b, call, 0.5, 0.5, 0); }
Value lower_hamming_window(Builder& b, Call& call) { return cosine_window(b, call, 25.0 / 46, 21.0 / 46, 0); }
Value lower_blackman_window(Builder& b, Call& call) { return cosine_window(b, call, 0.42, 0.5, 0.08); }

struct Transform {
  Expr length;
  bool is_inverse = false;
  bool is_one_sided = false;  // the spectrum, on whichever side it is, is that of a real signal
  std::optional<Value> window;
};

// What part `from` of a complex number gives to part `to` when it turns by steps / length; part 1 is the imaginary one.
// At multiples of a quarter turn this is exact, so that bins which are real have an imaginary part of +0.
Scalar twiddle(MapBuilder& m, const Expr& steps, int64_t length, bool is_inverse, const Expr& from, const Expr& to) {
  // The imaginary unit is a quarter turn, and taking the imaginary part turns a quarter back.
  const Expr angle = mod(steps * 4 + (is_inverse ? from - to + 4 : to - from + 4) * length, 4 * length);
  const Scalar cosine = apply(Op::Cos, double_of(m, angle) * (kTurn / static_cast<double>(4 * length)));
  return select(m.condition(equal(mod(angle, 2 * length), length)), constant_like(cosine, 0), cosine);
}

// The first `bins` sums of x [..., samples, 1 or 2], each with `parts` parts. Missing samples are zeros.
Value sums_by_matrix(Builder& b, Value x, int64_t length, bool is_inverse, const Expr& bins, int64_t parts) {
  const Dims batch = part(b.shape(x), 0, b.rank(x) - 2);
  const Dims from = part(b.shape(x), batch.size());
  const Dims to{bins, parts};
  const Value matrix = b.map(joined({from, to}), [&](MapBuilder& m, const Dims& i) {
    return cast(twiddle(m, i[0] * i[2], length, is_inverse, i[1], i[3]), b.dtype(x));
  });
  const Value rows = ir::reshape(b, x, joined({batch, {ir::product(from)}}));
  const Value product =
      ir::matmul(b, rows, ir::reshape(b, matrix, {ir::product(from), ir::product(to)}), ir::Sums::Unrounded);
  return ir::reshape(b, product, joined({batch, to}));
}

Value sums_of(Builder& b, Value x, int64_t length, bool is_inverse, int64_t bins, int64_t parts);

// The same by the routine.
Value sums_by_routine(Builder& b, Value x, int64_t length, bool is_inverse, int64_t bins, int64_t parts) {
  const Dims batch = part(b.shape(x), 0, b.rank(x) - 2);
  const Expr rows = ir::product(batch);
  const Value turns = b.map({length, 2}, [&](MapBuilder& m, const Dims& i) {
    return cast(twiddle(m, i[0], length, is_inverse, 0, i[1]), DType::Float32);
  });
  const Value signal = ir::reshape(b, x, joined({{rows}, part(b.shape(x), batch.size())}));
  const Value spectra = b.add(ir::Fourier{}, {signal, turns}, DType::Float32, {rows, bins, 2});
  return ir::reshape(b, ir::slice(b, spectra, 2, 0, parts), joined({batch, {bins, parts}}));
}

// The first `count` of x [..., n, 1 or 2], each times its entry of `factors` [n, 2].
Value times_complex(Builder& b, Value x, Value factors, const Expr& count, int64_t parts) {
  const Dims shape = b.shape(x);
  const size_t axis = shape.size() - 2;
  return b.map(joined({part(shape, 0, axis), {count, parts}}), [&](MapBuilder& m, const Dims& i) {
    const Scalar real = m.load(x, with(i, axis + 1, 0));
    const Scalar imaginary = m.load(x, with(i, axis + 1, shape.back() - 1), m.condition(less(1, shape.back())));
    const Scalar crossed = imaginary * m.load(factors, {i[axis], 1 - i.back()});
    return real * m.load(factors, {i[axis], i.back()}) + select(m.condition(i.back()), crossed, -crossed);
  });
}

// The same by Bluestein's way, for a length without factors: as a convolution with a chirp, by longer transforms.
Value sums_by_chirp(Builder& b, Value x, int64_t length, bool is_inverse, int64_t bins, int64_t parts) {
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  const auto chirp = [&](bool turns_back, const Expr& count, double scale, const auto& distance_of) {
    return b.map({count, 2}, [&](MapBuilder& m, const Dims& i) {
      const Scalar distance = m.index(distance_of(i[0]));
      const Scalar half_turns =
          cast(apply(Op::Rem, distance * distance, 2.0 * static_cast<double>(length)), DType::Float64);
      const Scalar angle = half_turns * ((turns_back ? -kTurn : kTurn) / static_cast<double>(2 * length));
      return cast(select(m.condition(i[1]), apply(Op::Sin, angle), apply(Op::Cos, angle)) * scale, b.dtype(x));
    });
  };
  const Value outer = chirp(!is_inverse, length, 1, [](const Expr& i) { return i; });
  const Value filter =
      chirp(is_inverse, padded, 1 / static_cast<double>(padded), [&](const Expr& i) { return min(i, padded - i); });
  const Value turned = times_complex(b, x, outer, b.shape(x)[b.rank(x) - 2], 2);
  const Value spectrum = times_complex(b, sums_of(b, turned, padded, false, padded, 2),
                                       sums_of(b, filter, padded, false, padded, 2), padded, 2);
  return times_complex(b, sums_of(b, spectrum, padded, true, bins, 2), outer, bins, parts);
}

// The same by one step of Cooley and Tukey's: sample n * second + j and bin k + l * first meet in a transform of
// length `first` from n to k, a turn by j * k, and a transform of length `second` from j to l.
Value sums_by_factors(Builder& b, Value x, int64_t first, int64_t second, bool is_inverse, int64_t bins,
                      int64_t parts) {
  const Dims shape = b.shape(x);
  const size_t axis = shape.size() - 2;
  const Dims batch = part(shape, 0, axis);
  const auto at = [&](const Dims& index, const Dims& rest) { return joined({part(index, 0, axis), rest}); };
  const Value strided = b.map(joined({batch, {second, first, shape.back()}}), [&](MapBuilder& m, const Dims& i) {
    const Expr sample = i[axis + 1] * second + i[axis];
    return m.load(x, at(i, {sample, i.back()}), m.condition(less(sample, shape[axis])));
  });
  const Value inner = sums_of(b, strided, first, is_inverse, first, 2);
  const Value turns = b.map({first, second, 2, 2}, [&](MapBuilder& m, const Dims& i) {
    return cast(twiddle(m, i[0] * i[1], first * second, is_inverse, i[2], i[3]), b.dtype(x));
  });
  const Value turned = b.map(joined({batch, {first, second, 2}}), [&](MapBuilder& m, const Dims& i) {
    const auto term = [&](int from) {
      return m.load(inner, at(i, {i[axis + 1], i[axis], from})) * m.load(turns, {i[axis], i[axis + 1], from, i.back()});
    };
    return term(0) + term(1);
  });
  const Value outer = sums_of(b, turned, second, is_inverse, (bins + first - 1) / first, parts);
  return b.map(joined({batch, {bins, parts}}), [&](MapBuilder& m, const Dims& i) {
    return m.load(outer, at(i, {mod(i[axis], first), floor_div(i[axis], first), i.back()}));
  });
}

Value sums_of(Builder& b, Value x, int64_t length, bool is_inverse, int64_t bins, int64_t parts) {
  if (b.dtype(x) == DType::Float32 && !ir::Fourier::radices_of(length).empty())
    return sums_by_routine(b, x, length, is_inverse, bins, parts);
  if (length <= kLongestMatrix) return sums_by_matrix(b, x, length, is_inverse, bins, parts);
  auto factor = static_cast<int64_t>(std::sqrt(length));
  while (length % factor != 0) --factor;
  return factor == 1 ? sums_by_chirp(b, x, length, is_inverse, bins, parts)
                     : sums_by_factors(b, x, length / factor, factor, is_inverse, bins, parts);
}

// `spectrum`, with its first and middle bins summed anew from `samples`.
Value with_real_bins_from(Builder& b, Value spectrum, Value samples, int64_t length) {
  const Dims shape = b.shape(spectrum);
  const int axis = b.rank(spectrum) - 2;
  const Value terms =
      b.map(joined({part(shape, 0, axis), {2, b.shape(samples)[axis]}}), [&](MapBuilder& m, const Dims& i) {
        const Scalar sample = m.load(samples, joined({part(i, 0, axis), {i.back(), 0}}));
        return select(m.condition(i[axis] * mod(i.back(), 2)), -sample, sample);
      });
  const Value sums = ir::cast(b, ir::reduce(b, Op::Add, terms, {axis + 1}), b.dtype(spectrum));
  return b.map(shape, [&](MapBuilder& m, const Dims& i) {
    const Expr is_special = either(equal(i[axis], 0), equal(i[axis] * 2, length));
    const Scalar given = m.load(spectrum, i);
    const Scalar imaginary = select(m.condition(equal(b.shape(samples).back(), 1)), constant_like(given, 0), given);
    const Scalar real = m.load(sums, joined({part(i, 0, axis), {min(i[axis], 1), 0}}));
    return select(m.condition(is_special), select(m.condition(i.back()), imaginary, real), given);
  });
}

// Along the middle axis of [..., samples, 1 or 2], which is cut or filled with zeros to the transform's length.
Value fourier(Builder& b, Value x, const Transform& transform) {
  const Dims shape = b.shape(x);
  const int axis = b.rank(x) - 2;
  require_sizes(b, {transform.length});
  const int64_t length = transform.length.constant().value_or(0);
  if (!transform.length.constant() || length > kLongestTransform || !is_float(b.dtype(x)))
    fail(ErrorKind::Unsupported, "only transforms of floats are supported, of a fixed length up to {}",
         kLongestTransform);
  b.require(less(0, shape.back()) * less(shape.back(), 3), "the last axis has size {}; expected 1 or 2",
            {shape.back()});
  const bool gives_real = transform.is_inverse && transform.is_one_sided;
  const int64_t half = length / 2 + 1;
  const int64_t bins = transform.is_one_sided && !gives_real ? half : length;
  const int64_t parts = gives_real ? 1 : 2;
  if (length == 0) return ir::fill(b, joined({part(shape, 0, axis), {bins, parts}}), 0, b.dtype(x));

  const auto samples = [&](DType type) {
    const Expr count = min(shape[axis], gives_real ? half : length);
    return b.map(with(shape, axis, count), [&](MapBuilder& m, const Dims& i) {
      const Scalar sample = cast(m.load(x, i), type);
      if (transform.window) return sample * cast(m.load(*transform.window, {i[axis]}), type);
      // A frequency also stands for its mirror image, unless it is its own.
      return gives_real ? sample * cast(m.index(1 + less(0, i[axis]) * less(i[axis] * 2, length)), type) : sample;
    });
  };
  const bool may_be_real_signal = !transform.is_inverse && shape.back() != 2;
  const DType type = may_be_real_signal && length <= kLongestInFloat64 ? DType::Float64 : widened(b.dtype(x));
  Value sums = sums_of(b, samples(type), length, transform.is_inverse, bins, parts);
  if (may_be_real_signal && length > kLongestInFloat64)
    sums = with_real_bins_from(b, sums, samples(DType::Float64), length);
  return ir::cast(b, transform.is_inverse ? scale_by(b, sums, 1 / static_cast<double>(length)) : sums, b.dtype(x));
}

Value lower_dft(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = shape_of_rank(b, x, "the input", 2);
  const int rank = b.rank(x);
  const int axis = to_axis(call.opset() < 20   ? call.integer("axis", 1)
                           : call.has_input(2) ? call.integer_input(2, "axis")
                                               : -2,
                           rank);
  if (axis == rank - 1) fail(ErrorKind::InvalidModel, "the last axis holds the real and imaginary parts");
  Transform transform{shape[axis], call.flag("inverse"), call.flag("onesided"), {}};
  if (transform.is_inverse && transform.is_one_sided) transform.length = (shape[axis] - 1) * 2;
  if (call.has_input(1)) transform.length = size_input(call, 1, "length");
  std::vector<int> swap = axis_range(0, rank);
  std::swap(swap[axis], swap[rank - 2]);
  return ir::transpose(b, fourier(b, ir::transpose(b, x, swap), transform), swap);
}

Value lower_stft(Builder& b, Call& call) {
  const Value signal = call.input(0);
  const Dims shape = shape_of_rank(b, signal, "the signal", 2, 3);
  const int64_t step = check_positive("the frame step", call.integer_input(1, "frame step"));
  const std::optional<Value> window = call.optional_input(2);
  Expr length = window ? shape_of_rank(b, *window, "the window", 1, 1)[0] : shape[1];
  if (call.has_input(3)) length = size_input(call, 3, "frame length");
  if (window) require_equal(b, "the window's length", b.shape(*window)[0], length);
  require_sizes(b, {length});
  b.require(less_equal(length, shape[1]), "a frame of {} does not fit in a signal of {}", {length, shape[1]});
  const Expr count = max(floor_div(shape[1] - length, step) + 1, 0);
  const Value frames =
      b.map({shape[0], count, length, shape.size() == 3 ? shape[2] : 1}, [&](MapBuilder& m, const Dims& i) {
        return m.load(signal, part({i[0], i[1] * step + i[2], i[3]}, 0, shape.size()));
      });
  return fourier(b, frames, {length, false, call.flag("onesided", true), window});
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", lower_blackman_window}, {"DFT", lower_dft},   {"HammingWindow", lower_hamming_window},
    {"HannWindow", lower_hann_window},         {"STFT", lower_stft},
};

}  // namespace

Family signal_operators() { return kSignalOperators; }

}  // namespace lw::onnx
