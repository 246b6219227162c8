// Tensor operations, composed from primitives. Axes are not negative. Operands that cannot fit together throw
// InvalidModel; where that depends on a request's sizes, a requirement is recorded.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace lw::ir {

// Layout

Value fill(Builder& b, const Dims& shape, double value, DType dtype);

// An int64 tensor with these elements.
Value integers(Builder& b, const Dims& elements, const Dims& shape);

Value reshape(Builder& b, Value x, const Dims& shape);
Value transpose(Builder& b, Value x, const std::vector<int>& permutation);

// Along `axis`, the elements start, start + step, and so on; `count` of them, all in range.
Value slice(Builder& b, Value x, int axis, const Expr& start, const Expr& count, int64_t step = 1);
Value concat(Builder& b, const std::vector<Value>& parts, int axis);

// Negative amounts cut. `value` has one element.
Value pad(Builder& b, Value x, const Dims& before, const Dims& after, Value value);

// Pointwise

// NumPy's rule.
Dims broadcast_shapes(Builder& b, const Dims& first, const Dims& second);

// The index into a tensor of `shape` that `index` into its broadcast to `result_shape` reads.
Dims broadcast_index(const Dims& index, const Dims& result_shape, const Dims& shape);

// `shape` is x's own, broadcast with any other.
Value broadcast_to(Builder& b, Value x, const Dims& shape);

// Applies `formula` to the operands' elements, with broadcasting.
using Formula = std::function<Scalar(std::span<const Scalar>)>;
Value elementwise(Builder& b, std::vector<Value> operands, const Formula& formula);
Value unary(Builder& b, Op op, Value x);
Value binary(Builder& b, Op op, Value x, Value y);
Value cast(Builder& b, Value x, DType dtype);

// Reductions. Reduced axes stay, with size 1. 16-bit floats accumulate in float32.

Value reduce(Builder& b, Op combine, Value x, std::vector<int> axes);
Value mean(Builder& b, Value x, const std::vector<int>& axes);
Value scan(Builder& b, Op combine, Value x, int axis);
Value softmax(Builder& b, Value x, const std::vector<int>& axes);

// For each element of `shape`, combines as many terms as its `count` says, up to `most`. The kernel's loop ends there,
// so `most` costs nothing.
using RaggedTerm = std::function<Scalar(MapBuilder&, const Dims& index, const Expr& step, Scalar is_needed)>;
Value reduce_ragged(Builder& b, Op combine, const Dims& shape, const Expr& most, const Builder::ElementFunction& count,
                    const RaggedTerm& term);

// Products and windows

// The type of a product's result. Int32 is for int8 or uint8 by int8. OfFloat8 is float32, from codes in uint8.
// Unrounded is its own type, from operands that no precision rounds.
enum class Sums : uint8_t { OwnType, Int32, OfFloat8, Unrounded };

// NumPy's matmul, for any element type.
Value matmul(Builder& b, Value x, Value y, Sums sums = Sums::OwnType);

// What ir::MatMul computes, as a map and a reduction.
Value matmul_by_reduction(Builder& b, Value x, Value y, DType dtype);

// One entry for each spatial axis.
struct Window {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Dims pads_before;
  Dims pads_after;
};

// How many whole windows fit along each spatial axis of [n, c, spatial...].
Dims window_counts(Builder& b, const Dims& shape, const Window& window);

// [n, c, spatial...] gives [n, c, counts..., window sizes...], with `padding` wherever a window is outside x.
Value windows(Builder& b, Value x, const Window& window, const Dims& counts, Number padding);

// Channels first, with any number of spatial axes: [n, c, spatial...] by [out, c / groups, sizes...].
Value convolution(Builder& b, Value x, Value weights, const Window& window, int64_t groups, Sums sums = Sums::OwnType);

}  // namespace lw::ir
