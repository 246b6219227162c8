#include <array>

#include "ir/ops.h"
#include "ir/size_arithmetic.h"

namespace lw::ir {
namespace {

bool has_atom(const Expr& e, AtomKind kind) {
  return e.contains([kind](const Atom& atom) { return atom.kind == kind; });
}

// A table that is cut to a length is 1 long only where that length is 1.
bool is_clipped_from(const Expr& size, const Expr& length) {
  const Atom* least = size.as_atom();
  const auto is_limit = [&](int side) { return least->args[side].constant() > 1 && least->args[1 - side] == length; };
  return least != nullptr && least->kind == AtomKind::Min && (is_limit(0) || is_limit(1));
}

// Sizes that are computed in two ways, as a mask's length and that of the keys with their past, are nearly always
// equal. Allowing for a 1 would hide the model's structure from the passes.
std::optional<Expr> common_size(Builder& b, const Expr& x, const Expr& y) {
  const auto is_given = [](const Expr& e) { return e.as_atom() != nullptr && e.as_atom()->is_leaf(); };
  const Expr either = broadcast_size(x, y);
  if (either == x || either == y || (is_given(x) && is_given(y)) || either.varies() || equal(x, y).constant())
    return std::nullopt;
  // Quotients often differ by their rounding. Where they do not, one is a roundabout way to write the other.
  const bool has_quotient = has_atom(either, AtomKind::FloorDiv);
  if ((has_quotient && !b.agree_on_trials(x, y, Builder::Trials::EqualSizes)) || !b.may_assume(equal(x, y)))
    return std::nullopt;
  b.require(equal(x, y), "sizes of {} and {} must be equal", {x, y});
  const auto merit = [&](const Expr& e) {
    return has_quotient ? std::pair(provably_non_negative(e), -e.length())
                        : std::pair(!has_atom(e, AtomKind::Min), e.length());
  };
  return merit(y) > merit(x) ? y : x;
}

void agree_on_sizes(Builder& b, Value& first, Value& second) {
  std::array shapes{b.shape(first), b.shape(second)};
  for (size_t back = 1; back <= std::min(shapes[0].size(), shapes[1].size()); ++back) {
    Expr& x = shapes[0][shapes[0].size() - back];
    Expr& y = shapes[1][shapes[1].size() - back];
    if (const std::optional<Expr> common = x == y ? std::nullopt : common_size(b, x, y)) x = y = *common;
  }
  const auto resize = [&](Value& x, const Dims& shape) {
    if (shape != b[x].shape) x = b.map(shape, [&](MapBuilder& m, const Dims& index) { return m.load(x, index); });
  };
  resize(first, shapes[0]);
  resize(second, shapes[1]);
}

}  // namespace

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
    const Expr& size = result_shape[skipped + axis];
    at.push_back(shape[axis] == size || is_clipped_from(shape[axis], size) ? position
                                                                           : position * less(1, shape[axis]));
  }
  return at;
}

Value broadcast_to(Builder& b, Value x, const Dims& shape) {
  const Dims source = b.shape(x);
  return b.map(shape,
               [&](MapBuilder& m, const Dims& index) { return m.load(x, broadcast_index(index, shape, source)); });
}

Value elementwise(Builder& b, std::vector<Value> operands, const Formula& formula) {
  for (size_t i = 1; i < operands.size(); ++i) {
    for (size_t earlier = 0; earlier < i; ++earlier) agree_on_sizes(b, operands[earlier], operands[i]);
  }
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
