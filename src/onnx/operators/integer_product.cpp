// float16 holds the difference of any two 8-bit integers, and float32 adds whole numbers exactly up to 2^24. So the
// product runs on the float16 tensor cores, in pieces of its depth whose sums cannot pass that, and int32 adds those.
#include "onnx/operators/integer_product.h"

#include <algorithm>

namespace lw::onnx {
namespace {

constexpr int64_t kLargestDifference = 255;
// What the magnitudes of the weights in one sum may add up to.
constexpr int64_t kLargestWeightSum = ir::kLargestExactSum / kLargestDifference;
// A depth that is exact whatever the weights are.
constexpr int64_t kSafeDepth = 256;
static_assert(kSafeDepth * kLargestDifference <= kLargestWeightSum);

Value centred(Builder& b, const Shifted& x, DType dtype) {
  const DType given = b.dtype(x.values);
  if ((given != DType::Int8 && given != DType::UInt8) || b.dtype(x.zero) != given) {
    fail(ErrorKind::InvalidModel, "an operand is {} and its zero point {}; expected both int8 or both uint8",
         name_of(given), name_of(b.dtype(x.zero)));
  }
  const Value zero = stretch(b, x.zero, b.shape(x.values), "a zero point");
  return ir::elementwise(b, {x.values, zero}, [&](Scalars in) { return cast(in[0], dtype) - cast(in[1], dtype); });
}

// Weights as [sums, channels, taps] for a convolution, or as [channels, sums] for a matmul.
struct Depth {
  int64_t channels = 0;
  int64_t taps = 1;
  bool is_filter = false;
};

// Whether every sum over `length` neighbouring channels is exact. Trained weights are far smaller than their type
// allows, so looking at them mostly saves dividing the product.
bool is_exact(const Builder& b, const Shifted& weights, const Depth& depth, int64_t length) {
  if (length * depth.taps <= kSafeDepth) return true;
  const std::optional<Tensor> values = b.known_tensor(weights.values);
  const std::optional<Dims> zeros = b.known_integers(weights.zero);
  if (!values || !zeros || !ir::constant_shape(*zeros) || (!depth.is_filter && values->shape.size() != 2)) return false;
  const int64_t terms = depth.channels * depth.taps;
  const int64_t sums = values->count() / terms;
  const bool is_per_sum =
      b.rank(weights.zero) > 0 && b.shape(weights.zero)[depth.is_filter ? 0 : b.rank(weights.zero) - 1] == sums;
  if (zeros->size() != 1 && !(is_per_sum && std::ssize(*zeros) == sums)) return false;

  const bool is_signed = values->dtype == DType::Int8;
  const auto* bytes = static_cast<const uint8_t*>(values->data);
  for (int64_t sum = 0; sum < sums; ++sum) {
    const int64_t zero = (*zeros)[zeros->size() == 1 ? 0 : sum].constant_term();
    for (int64_t first = 0; first < terms; first += length * depth.taps) {
      int64_t total = 0;
      for (int64_t term = first; term < std::min(first + length * depth.taps, terms); ++term) {
        const int64_t byte = bytes[depth.is_filter ? sum * terms + term : term * sums + sum];
        total += std::abs((is_signed && byte > 127 ? byte - 256 : byte) - zero);
      }
      if (total > kLargestWeightSum) return false;
    }
  }
  return true;
}

// Adds up piece(first channel, count) over as few pieces as are exact. Empty if not even one channel is.
std::optional<Value> sum_of_pieces(Builder& b, const Shifted& weights, const Depth& depth,
                                   const std::function<Value(int64_t, int64_t)>& piece) {
  constexpr int64_t kAlignment = 8;  // 16 bytes of float16
  int64_t length = depth.channels;
  while (!is_exact(b, weights, depth, length)) {
    if (length == 1) return std::nullopt;
    length = length > kAlignment ? (length + 2 * kAlignment - 1) / (2 * kAlignment) * kAlignment : length / 2;
  }
  Value total = piece(0, length);
  for (int64_t first = length; first < depth.channels; first += length) {
    total = ir::binary(b, Op::Add, total, piece(first, std::min(length, depth.channels - first)));
  }
  return total;
}

// The pieces are a further batch axis, so their number need not be small or known.
Value matmul_of_any_depth(Builder& b, Value x, Value y) {
  const Expr depth = b.shape(x).back();
  const Expr pieces = ceil_div(depth, kSafeDepth);
  const auto divided = [&](Value matrices, int axis_in_matrix) {
    const Dims shape = b.shape(matrices);
    const size_t batch = shape.size() - 2;
    const Dims matrix = with(part(shape, batch), axis_in_matrix, kSafeDepth);
    return b.map(joined({part(shape, 0, batch), {pieces}, matrix}), [&](MapBuilder& m, const Dims& index) {
      const Expr position = index[batch] * kSafeDepth + index[batch + 1 + axis_in_matrix];
      const Dims source = joined({part(index, 0, batch), with(part(index, batch + 1), axis_in_matrix, position)});
      return m.load(matrices, source, m.condition(less(position, depth)));
    });
  };
  const Value left = divided(x, 1);
  const Value sums = ir::matmul(b, left, divided(y, 0), ir::Sums::Int32);
  const int axis = b.rank(sums) - 3;
  return drop_axes(b, ir::reduce(b, Op::Add, sums, {axis}), {axis});
}

std::optional<Value> matmul_on_tensor_cores(Builder& b, const Shifted& x, const Shifted& weights) {
  if (b.rank(x.values) == 0 || b.rank(weights.values) < 2) return std::nullopt;
  const Value left = centred(b, x, DType::Float16);
  const Value right = centred(b, weights, DType::Float16);
  const int rows = b.rank(right) - 2;
  const Expr depth = b.shape(right)[rows];
  b.require(equal(b.shape(left).back(), depth), "cannot multiply {} columns by {} rows", {b.shape(left).back(), depth});
  constexpr int64_t kMostKernels = 4;
  const bool has_few_pieces =
      depth.constant() && (depth.constant_term() <= kMostKernels * kSafeDepth || b.known_tensor(weights.values));
  if (!has_few_pieces) return b.rank(left) < 2 ? std::nullopt : std::optional(matmul_of_any_depth(b, left, right));
  return sum_of_pieces(b, weights, {depth.constant_term()}, [&](int64_t first, int64_t count) {
    const Value columns = ir::slice(b, left, b.rank(left) - 1, first, count);
    return ir::matmul(b, columns, ir::slice(b, right, rows, first, count), ir::Sums::Int32);
  });
}

std::optional<Value> convolution_on_tensor_cores(Builder& b, const Shifted& x, const Shifted& weights,
                                                 const Convolution& convolution) {
  const Dims filters = b.shape(weights.values);
  if (!ir::constant_shape(filters) || ir::product(filters) == 0) return std::nullopt;
  const Value images = centred(b, x, DType::Float16);
  const Value right = centred(b, weights, DType::Float16);
  const Dims shape = b.shape(images);
  require_equal(b, "the number of input channels", shape[1], filters[1] * convolution.groups);
  const Depth depth{filters[1].constant_term(), ir::product(part(filters, 2)).constant_term(), true};
  return sum_of_pieces(b, weights, depth, [&](int64_t first, int64_t count) {
    const Value channels = b.map(with(shape, 1, count * convolution.groups), [&](MapBuilder& m, const Dims& i) {
      return m.load(images, with(i, 1, floor_div(i[1], count) * depth.channels + first + mod(i[1], count)));
    });
    return ir::convolution(b, channels, ir::slice(b, right, 1, first, count), convolution.window, convolution.groups,
                           ir::Sums::Int32);
  });
}

}  // namespace

Value integer_product(Builder& b, const Shifted& x, const Shifted& weights,
                      const std::optional<Convolution>& convolution) {
  const std::optional<Value> product =
      convolution ? convolution_on_tensor_cores(b, x, weights, *convolution) : matmul_on_tensor_cores(b, x, weights);
  if (product) return *product;
  const Value left = centred(b, x, DType::Int32);
  const Value right = centred(b, weights, DType::Int32);
  return convolution ? ir::convolution(b, left, right, convolution->window, convolution->groups)
                     : ir::matmul(b, left, right);
}

}  // namespace lw::onnx
