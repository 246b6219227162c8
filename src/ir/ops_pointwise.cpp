#include "ir/ops.h"
#include "ir/size_arithmetic.h"

namespace lw::ir {

Dims broadcast_shapes(Builder& b, const Dims& first, const Dims& second) {
  Dims shape = first.size() >= second.size() ? first : second;
  for (size_t back = 1; back <= std::min(first.size(), second.size()); ++back) {
    const Expr& x = first[first.size() - back];
    const Expr& y = second[second.size() - back];
    if (x != y) {
      b.require(either(equal(x, y), either(equal(x, 1), equal(y, 1))), "cannot broadcast a size of {} with {}", {x, y});
    }
    shape[shape.size() - back] = broadcast_size(x, y);
  }
  return shape;
}

Dims broadcast_index(const Dims& index, const Dims& result_shape, const Dims& shape) {
  ensure(shape.size() <= result_shape.size(), "broadcasting does not lower the rank");
  const size_t skipped = result_shape.size() - shape.size();
  Dims at;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& position = index[skipped + axis];
    // A size that may be 1 in some requests becomes a stride that is then 0.
    at.push_back(shape[axis] == result_shape[skipped + axis] ? position : position * less(1, shape[axis]));
  }
  return at;
}

Value broadcast_to(Builder& b, Value x, const Dims& shape) {
  const Dims source = b.shape(x);
  return b.map(shape,
               [&](MapBuilder& m, const Dims& index) { return m.load(x, broadcast_index(index, shape, source)); });
}

Value elementwise(Builder& b, const std::vector<Value>& operands, const Formula& formula) {
  Dims shape;
  for (const Value operand : operands) shape = broadcast_shapes(b, shape, b.shape(operand));
  const Value result = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    std::vector<Scalar> elements;
    elements.reserve(operands.size());
    for (const Value operand : operands)
      elements.push_back(m.load(operand, broadcast_index(index, shape, b[operand].shape)));
    return formula(elements);
  });
  return fold_sizes(b, result);
}

Value unary(Builder& b, Op op, Value x) {
  return elementwise(b, {x}, [&](std::span<const Scalar> in) { return apply(op, in[0]); });
}

Value binary(Builder& b, Op op, Value x, Value y) {
  return elementwise(b, {x, y}, [&](std::span<const Scalar> in) { return apply(op, in[0], in[1]); });
}

Value cast(Builder& b, Value x, DType dtype) {
  if (b.dtype(x) == dtype) return x;
  return elementwise(b, {x}, [&](std::span<const Scalar> in) { return cast(in[0], dtype); });
}

}  // namespace lw::ir
