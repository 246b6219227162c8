// Fourier transforms, as products with a matrix of sines and cosines, and their windows.
#include <numbers>

#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

// The matrix grows with the square of this.
constexpr int64_t kLongestTransform = 4096;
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
};

// Along the middle axis of [..., samples, 1 or 2], which is cut or filled with zeros to the transform's length.
Value fourier(Builder& b, Value x, const Transform& transform) {
  const Dims shape = b.shape(x);
  const int axis = b.rank(x) - 2;
  const int64_t length = transform.length.constant().value_or(0);
  if (length < 1 || length > kLongestTransform || !is_float(b.dtype(x))) {
    fail(ErrorKind::Unsupported, "only transforms of floats, of a fixed length of 1 to {}, are supported",
         kLongestTransform);
  }
  const Expr& parts = shape.back();
  b.require(less(0, parts) * less(parts, 3), "the last axis has size {}; expected 1 or 2", {parts});
  const bool gives_real = transform.is_inverse && transform.is_one_sided;
  const int64_t half = length / 2 + 1;
  const Dims from{min(shape[axis], gives_real ? half : length), parts};
  const Dims to{transform.is_one_sided && !gives_real ? half : length, gives_real ? 1 : 2};

  const Value matrix = b.map(joined({from, to}), [&](MapBuilder& m, const Dims& i) {
    // The imaginary unit is a quarter turn, and taking the imaginary part turns a quarter back.
    const Scalar phase =
        double_of(m, mod(i[0] * i[2], length)) * ((transform.is_inverse ? 1.0 : -1.0) / static_cast<double>(length));
    Scalar factor = apply(Op::Cos, (phase + double_of(m, i[1] - i[3]) * 0.25) * kTurn);
    if (transform.is_inverse) factor = factor / static_cast<double>(length);
    // A frequency also stands for its mirror image, unless it is its own.
    if (gives_real) factor = factor * double_of(m, 1 + less(0, i[0]) * less(i[0] * 2, length));
    return cast(factor, b.dtype(x));
  });
  const Dims batch = part(shape, 0, axis);
  const Value rows = ir::reshape(b, ir::slice(b, x, axis, 0, from[0]), joined({batch, {ir::product(from)}}));
  const Value product = ir::matmul(b, rows, ir::reshape(b, matrix, {ir::product(from), ir::product(to)}));
  return ir::reshape(b, product, joined({batch, to}));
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
  Transform transform{shape[axis], call.flag("inverse"), call.flag("onesided")};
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
        const Scalar sample = m.load(signal, part({i[0], i[1] * step + i[2], i[3]}, 0, shape.size()));
        return window ? sample * m.load(*window, {i[2]}) : sample;
      });
  return fourier(b, frames, {length, false, call.flag("onesided", true)});
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", lower_blackman_window}, {"DFT", lower_dft},   {"HammingWindow", lower_hamming_window},
    {"HannWindow", lower_hann_window},         {"STFT", lower_stft},
};

}  // namespace

Family signal_operators() { return kSignalOperators; }

}  // namespace lw::onnx
