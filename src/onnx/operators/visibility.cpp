#include "onnx/operators/visibility.h"

namespace lw::onnx {

Value hide_keys(Builder& b, Value scores, const Visibility& visibility, bool marks_nan) {
  const Dims shape = b.shape(scores);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    Scalar score = m.load(scores, index);
    const Scalar lowest = constant_like(score, -kInfinity);
    Scalar is_visible = m.condition(1);
    const auto also = [&](Scalar condition) { is_visible = apply(Op::And, is_visible, condition); };
    if (visibility.mask && b.dtype(*visibility.mask) == DType::Bool) {
      also(m.load(*visibility.mask, index));
    } else if (visibility.mask) {
      const Scalar bias = cast(m.load(*visibility.mask, index), score.type());
      score = score + bias;
      also(apply(Op::Not, apply(Op::Equal, bias, lowest)));
    }

    const Scalar key = m.index(index[3]);
    Scalar query = m.index(index[2] + visibility.past.value_or(0));
    Scalar is_cached = m.condition(1);
    if (visibility.key_counts) {
      const Scalar count = m.load(*visibility.key_counts, {index[0]});
      if (!visibility.past) query = count + m.index(index[2] - shape[2]);
      is_cached = apply(Op::Less, key, count);
    }
    if (visibility.behind >= 0) also(apply(Op::LessEqual, query - key, m.index(visibility.behind)));
    if (visibility.ahead >= 0) also(apply(Op::LessEqual, key - query, m.index(visibility.ahead)));

    const Scalar shown = marks_nan ? select(apply(Op::IsNan, score), -lowest, score) : score;
    // The unused end of a cache may hold anything.
    return select(is_cached, select(is_visible, shown, score + lowest), lowest);
  });
}

Value attention_weights(Builder& b, Value scores, const Visibility& visibility, DType precision) {
  const Value logits = ir::cast(b, hide_keys(b, scores, visibility, visibility.can_hide_every_key()), precision);
  const Value weights = ir::softmax(b, logits, {3});
  if (!visibility.can_hide_every_key()) return weights;
  const Value is_seen = map_widened(b, logits, [](Scalar x) { return apply(Op::Less, -kInfinity, x); });
  return ir::elementwise(b, {ir::reduce(b, Op::Max, is_seen, {3}), weights}, [](Scalars in) {
    return select(apply(Op::Equal, in[0], 0.0), constant_like(in[1], 0), in[1]);
  });
}

Value soft_capped(Builder& b, Value scores, double cap) {
  return cap > 0 ? map_widened(b, scores, [&](Scalar x) { return apply(Op::Tanh, x / cap) * cap; }) : scores;
}

}  // namespace lw::onnx
