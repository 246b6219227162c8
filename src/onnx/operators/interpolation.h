// Reading a tensor between its elements.
#pragma once

#include <array>
#include <vector>

#include "onnx/operators/common.h"

namespace lw::onnx {

// One element that contributes to an interpolated value.
struct Tap {
  Scalar position;  // a whole float, possibly outside the axis
  Scalar weight;
};

inline std::vector<Tap> linear_taps(Scalar x) {
  const Scalar below = apply(Op::Floor, x);
  return {{below, 1.0 - (x - below)}, {below + 1.0, x - below}};
}

// Keys' cubic convolution, with the slope `a` at distance 1: its weight for a distance up to 1, and from 1 to 2.
inline Scalar cubic_near(Scalar d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1.0; }
inline Scalar cubic_far(Scalar d, double a) { return (((d - 5.0) * d + 8.0) * d - 4.0) * a; }

inline std::vector<Tap> cubic_taps(Scalar x, double a) {
  const Scalar below = apply(Op::Floor, x);
  const Scalar t = x - below;
  return {{below - 1.0, cubic_far(t + 1.0, a)},
          {below, cubic_near(t, a)},
          {below + 1.0, cubic_near(1.0 - t, a)},
          {below + 2.0, cubic_far(2.0 - t, a)}};
}

inline Scalar real_of(MapBuilder& m, const Expr& value, DType type = DType::Float32) {
  return cast(m.index(value), type);
}

// A product that is rounded before anything is added to it. The GPU would otherwise make one FMA of the two, and a
// coordinate near a tie would then choose another element than it does on the host.
inline Scalar unfused(Scalar product) { return apply(Op::Max, product, std::numeric_limits<float>::lowest()); }

inline Scalar lies_inside(MapBuilder& m, Scalar position, const Expr& extent) {
  return apply(Op::And, apply(Op::LessEqual, 0.0, position),
               apply(Op::Less, position, real_of(m, extent, position.type())));
}

// The index in [0, extent) that is nearest to a whole float.
inline Expr clamped_index(MapBuilder& m, Scalar position, const Expr& extent) {
  return m.checked_index(cast(apply(Op::Max, position, 0.0), DType::Int64), extent, MapBuilder::kUnreported);
}

// Joins, by `combine`, the four weighted neighbours of a point in x[image, channel]. Those outside count as 0.
inline Scalar bilinear(MapBuilder& m, Value x, const Dims& shape, const Dims& plane, const std::array<Scalar, 2>& point,
                       Op combine) {
  std::vector<Scalar> terms;
  for (const Tap& row : linear_taps(point[0])) {
    for (const Tap& column : linear_taps(point[1])) {
      const Dims source{clamped_index(m, row.position, shape[2]), clamped_index(m, column.position, shape[3])};
      const Scalar element = widen(m.load(x, joined({plane, source})));
      const Scalar is_inside =
          apply(Op::And, lies_inside(m, row.position, shape[2]), lies_inside(m, column.position, shape[3]));
      terms.push_back(
          select(is_inside, element * cast(row.weight * column.weight, element.type()), constant_like(element, 0)));
    }
  }
  return apply(combine, apply(combine, terms[0], terms[1]), apply(combine, terms[2], terms[3]));
}

}  // namespace lw::onnx
