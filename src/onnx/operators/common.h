// What the families of operators share.
#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/ops.h"

namespace lw::onnx {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Op;
using ir::Scalar;
using ir::Value;
using ir::with;
using Scalars = std::span<const Scalar>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Axes and shapes

// A negative axis counts from the end. The list keeps its order and may not repeat an axis.
int to_axis(int64_t axis, int rank);
std::vector<int> to_axes(const std::vector<int64_t>& axes, int rank);
// In ascending order, where repeating an axis changes nothing.
std::vector<int> to_axis_set(const std::vector<int64_t>& axes, int rank);

// first, first + 1, ..., end - 1.
std::vector<int> axis_range(int first, int end);

// dims[first] to dims[end - 1], or to the last.
Dims part(const Dims& dims, size_t first, std::optional<size_t> end = {});
Dims joined(std::initializer_list<Dims> parts);

// Checks. Each throws InvalidModel, or records a requirement where the request's sizes decide. What passes only a limit
// of the engine's own is Unsupported.

void check_rank(size_t rank);
void check_count(std::string_view what, size_t count, size_t expected);
// For an attribute such as a stride. The upper limit keeps products of two from overflowing.
int64_t check_positive(std::string_view what, int64_t value);
Dims shape_of_rank(const Builder& b, Value x, std::string_view what, int least, std::optional<int> most = {});
void require_equal(Builder& b, std::string_view what, const Expr& size, const Expr& expected);
void require_sizes(Builder& b, const Dims& shape);
// A result of `shape` reads from an axis of `extent`, so that may be empty only if the result is.
void require_readable(Builder& b, const Expr& extent, const Dims& shape);
Expr divide_exactly(Builder& b, std::string_view what, const Expr& size, const Expr& divisor);

// Tensors

// For checked_index. Constant indices that are in range need none, so that loading can gather from weights.
int add_gather_check(Builder& b, Value table, Value indices, int axis, const Dims& result, std::string source);

// The dropped axes have size 1.
Value drop_axes(Builder& b, Value x, const std::vector<int>& axes);
// A tensor of one element, with rank 0.
Value as_scalar(Builder& b, Value x, std::string_view what);
// x broadcast to exactly `shape`.
Value stretch(Builder& b, Value x, const Dims& shape, std::string_view what);
// A vector with one element for each channel, shaped to broadcast with [n, c, ...].
Value per_channel(Builder& b, Value vector, const Dims& shape, std::string_view what);
Value scale_by(Builder& b, Value x, double factor);
// The elements of `table` along `axis`. `source` names the indices in the message for one that is out of range.
Value gather(Builder& b, Value table, Value indices, int axis, std::string source);

// 16-bit floats become float32, so that a formula's constants and steps are not rounded to 16 bits.
constexpr DType widened(DType type) { return is_half(type) ? DType::Float32 : type; }
inline Scalar widen(Scalar x) { return ir::cast(x, widened(x.type())); }
inline Value widen(Builder& b, Value x) { return ir::cast(b, x, widened(b.dtype(x))); }

// A function of each widened element, with a result of x's type.
Value map_widened(Builder& b, Value x, const std::function<Scalar(Scalar)>& formula);

// (x - mean) / sqrt(variance + epsilon) over `axes`, widened. Without `centre`, the mean counts as 0.
struct Standardized {
  Value value;
  std::optional<Value> mean;
  Value variance;
  Value inverse_deviation;
};
Standardized standardize(Builder& b, Value x, const std::vector<int>& axes, double epsilon, bool centre = true);

// x * scale + bias in x's type, then cast to `dtype`.
Value scale_and_shift(Builder& b, Value x, Value scale, std::optional<Value> bias, DType dtype);

}  // namespace lw::onnx
