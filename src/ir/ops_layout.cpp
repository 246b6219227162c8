#include <algorithm>

#include "ir/ops.h"

namespace lw::ir {

Value fill(Builder& b, const Dims& shape, double value, DType dtype) {
  return b.map(shape, [&](MapBuilder& m, const Dims&) { return m.constant(number_of(value, dtype), dtype); });
}

Value integers(Builder& b, const Dims& elements, const Dims& shape) {
  ensure(product(shape) == static_cast<int64_t>(elements.size()), "the elements fill the shape");
  if (const auto numbers = constant_shape(elements)) {
    return b.constant(Tensor::copy_of(DType::Int64, evaluate(shape, {}), *numbers));
  }
  return b.map(shape, [&](MapBuilder& m, const Dims& index) { return m.pick(flatten_index(index, shape), elements); });
}

Value reshape(Builder& b, Value x, const Dims& shape) {
  const Dims source = b.shape(x);
  if (source == shape) return x;
  b.require(equal(product(source), product(shape)), "cannot reshape {} elements into {}",
            {product(source), product(shape)});
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    return m.load(x, unflatten_index(flatten_index(index, shape), source));
  });
}

Value transpose(Builder& b, Value x, const std::vector<int>& permutation) {
  const Dims source = b.shape(x);
  bool is_permutation = permutation.size() == source.size();
  for (int axis = 0; axis < b.rank(x); ++axis)
    is_permutation = is_permutation && std::ranges::count(permutation, axis) == 1;
  if (!is_permutation) {
    fail(ErrorKind::InvalidModel, "[{}] is no order of the axes of {}", join(permutation), b.format(source));
  }
  Dims shape;
  for (const int axis : permutation) shape.push_back(source[axis]);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    Dims at(index.size());
    for (size_t axis = 0; axis < index.size(); ++axis) at[permutation[axis]] = index[axis];
    return m.load(x, at);
  });
}

Value slice(Builder& b, Value x, int axis, const Expr& start, const Expr& count, int64_t step) {
  Dims shape = b.shape(x);
  shape[axis] = count;
  return b.map(shape, [&](MapBuilder& m, Dims index) {
    index[axis] = start + index[axis] * step;
    return m.load(x, index);
  });
}

Value concat(Builder& b, const std::vector<Value>& parts, int axis) {
  // A kernel takes a limited number of tensors, so a long list is joined in stages.
  constexpr size_t kMostParts = 32;
  if (parts.size() > kMostParts) {
    std::vector<Value> stages;
    for (size_t first = 0; first < parts.size(); first += kMostParts) {
      const auto stage = std::span(parts).subspan(first, std::min(kMostParts, parts.size() - first));
      stages.push_back(concat(b, {stage.begin(), stage.end()}, axis));
    }
    return concat(b, stages, axis);
  }

  Dims shape = b.shape(parts.at(0));
  Dims starts{0};
  for (const Value part : parts) {
    const Dims own = b.shape(part);
    if (own.size() != shape.size()) {
      fail(ErrorKind::InvalidModel, "cannot join {} and {}: their ranks differ", b.format(b.shape(parts[0])),
           b.format(own));
    }
    for (int other = 0; other < b.rank(part) && own[axis] != 0; ++other) {
      // Of two free sizes the later one counts, since a part that may be empty usually comes first.
      const bool are_free = own[other].length() == 1 && shape[other].length() == 1;
      if (own[other].constant() || are_free || starts.back() == 0) shape[other] = own[other];
    }
    starts.push_back(starts.back() + own[axis]);
  }
  // As in ONNX Runtime, a part that adds nothing, such as a first step's past, need not fit.
  for (const Value part : parts) {
    const Dims own = b.shape(part);
    for (int other = 0; other < b.rank(part); ++other) {
      if (other == axis) continue;
      b.require(either(equal(own[other], shape[other]), equal(own[axis], 0)),
                "cannot join tensors whose sizes on axis {} are {} and {}", {other, own[other], shape[other]});
    }
  }
  shape[axis] = starts.back();

  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    std::optional<Scalar> joined;
    for (size_t i = parts.size(); i-- > 0;) {
      const Scalar inside = m.condition(less_equal(starts[i], index[axis]) * less(index[axis], starts[i + 1]));
      Dims at = index;
      at[axis] = index[axis] - starts[i];
      const Scalar element = m.load(parts[i], at, inside);
      joined = joined ? m.select(inside, element, *joined) : element;
    }
    return joined.value_or(Scalar{});
  });
}

Value pad(Builder& b, Value x, const Dims& before, const Dims& after, Value value) {
  const Dims source = b.shape(x);
  Dims shape;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const Expr size = source[axis] + before[axis] + after[axis];
    b.require(less_equal(0, size), "negative padding cuts {} elements from {}", {source[axis] - size, source[axis]});
    shape.push_back(max(size, 0));
  }
  return b.map(shape, [&](MapBuilder& m, Dims index) {
    Expr inside = 1;
    for (size_t axis = 0; axis < source.size(); ++axis) {
      index[axis] = index[axis] - before[axis];
      if (!provably_non_negative(-before[axis])) inside = inside * less_equal(0, index[axis]);
      if (!provably_non_negative(-after[axis])) inside = inside * less(index[axis], source[axis]);
    }
    const Scalar mask = m.condition(inside);
    return m.select(mask, m.load(x, index, mask), m.load(value, Dims(b.rank(value))));
  });
}

}  // namespace lw::ir
