// The standard Attention and RotaryEmbedding.
#include "onnx/operators/heads.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

enum AttentionInput : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

Value heads_input(Builder& b, Call& call, size_t position, std::string_view heads_attribute) {
  const Value x = call.input(position);
  if (b.rank(x) == 3) return split_heads(b, x, call.integer(heads_attribute));
  call.ignore(heads_attribute);
  shape_of_rank(b, x, "a query, key or value", 4, 4);
  return x;
}

// The mask, in the shape of the scores.
Value mask_input(Builder& b, Call& call, const Dims& shape) {
  Value mask = call.input(kMask);
  const Dims own = shape_of_rank(b, mask, "the mask", 0, 4);
  // From opset 24 on, keys past the mask's end are masked, also where it covers only one.
  if (!own.empty() && call.opset() >= 24) {
    b.require(less_equal(own.back(), shape[3]), "the mask covers {} keys of {}", {own.back(), shape[3]});
    const Dims none(own.size());
    mask = ir::pad(b, mask, none, with(none, b.rank(mask) - 1, shape[3] - own.back()),
                   ir::fill(b, {}, b.dtype(mask) == DType::Bool ? 0 : -kInfinity, b.dtype(mask)));
  }
  return stretch(b, mask, shape, "the mask");
}

// Which keys a query sees.
struct Visibility {
  std::optional<Value> mask;
  std::optional<Value> key_counts;
  Expr past;            // the keys before the first query
  int64_t behind = -1;  // how far a query sees; -1 for no limit
  int64_t ahead = -1;

  bool can_hide_every_key() const { return mask || key_counts || behind >= 0; }
};

Visibility read_visibility(Builder& b, Call& call, const Dims& shape, const Expr& past) {
  Visibility visibility{{}, {}, past, call.integer("left_window_size", -1), call.integer("right_window_size", -1)};
  if (call.flag("is_causal")) visibility.ahead = 0;
  if (call.has_input(kMask)) visibility.mask = mask_input(b, call, shape);
  if (call.has_input(kKeyCounts)) {
    const Expr rows = shape_of_rank(b, call.input(kKeyCounts), "nonpad_kv_seqlen", 1, 1)[0];
    require_equal(b, "the length of nonpad_kv_seqlen", rows, shape[0]);
    visibility.key_counts = bounded_input(b, call, kKeyCounts, shape[3]);
  }
  return visibility;
}

// Adds -inf to the scores of hidden keys, so a NaN stays one. With `marks_nan`, that of a visible key becomes +inf: the
// softmax is NaN all the same, and the rows that see no key are then those with no score above -inf.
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
    Scalar query = m.index(index[2] + visibility.past);
    Scalar is_cached = m.condition(1);
    if (visibility.key_counts) {
      const Scalar count = m.load(*visibility.key_counts, {index[0]});
      query = count + m.index(index[2] - shape[2]);
      is_cached = apply(Op::Less, key, count);
    }
    if (visibility.behind >= 0) also(apply(Op::LessEqual, query - key, m.index(visibility.behind)));
    if (visibility.ahead >= 0) also(apply(Op::LessEqual, key - query, m.index(visibility.ahead)));

    const Scalar shown = marks_nan ? select(apply(Op::IsNan, score), -lowest, score) : score;
    // The unused end of a cache may hold anything.
    return select(is_cached, select(is_visible, shown, score + lowest), lowest);
  });
}

// Softmax over the keys, and zeros for a query that sees none. fuse_attention knows this form.
Value attention_weights(Builder& b, Value scores, const Visibility& visibility, DType precision) {
  const Value logits = ir::cast(b, hide_keys(b, scores, visibility, visibility.can_hide_every_key()), precision);
  const Value weights = ir::softmax(b, logits, {3});
  if (!visibility.can_hide_every_key()) return weights;
  const Value is_seen = map_widened(b, logits, [](Scalar x) { return apply(Op::Less, -kInfinity, x); });
  return ir::elementwise(b, {ir::reduce(b, Op::Max, is_seen, {3}), weights}, [](Scalars in) {
    return select(apply(Op::Equal, in[0], 0.0), constant_like(in[1], 0), in[1]);
  });
}

Value lower_attention(Builder& b, Call& call) {
  const Value q = heads_input(b, call, kQuery, "q_num_heads");
  Value k = heads_input(b, call, kKey, "kv_num_heads");
  Value v = heads_input(b, call, kValue, "kv_num_heads");
  Expr past = 0;
  if (call.has_input(kPastKey)) {
    past = shape_of_rank(b, call.input(kPastKey), "past_key", 4, 4)[2];
    k = ir::concat(b, {call.input(kPastKey), k}, 2);
    v = ir::concat(b, {call.input(kPastValue), v}, 2);
  }
  call.set_output(1, k);
  call.set_output(2, v);

  const Value raw = attention_scores(b, q, k, call.has("scale") ? std::optional(call.real("scale")) : std::nullopt);
  const double cap = call.real("softcap", 0);
  const Value capped = cap > 0 ? map_widened(b, raw, [&](Scalar x) { return apply(Op::Tanh, x / cap) * cap; }) : raw;
  const Visibility visibility = read_visibility(b, call, b.shape(raw), past);

  // Softmax is computed in at least float32 anyway.
  const bool wants_double = call.integer("softmax_precision", 0) == static_cast<int64_t>(DType::Float64);
  const DType precision = wants_double ? DType::Float64 : widened(b.dtype(q));
  const Value weights = ir::cast(b, attention_weights(b, capped, visibility, precision), b.dtype(q));
  const std::array stages{raw, capped, hide_keys(b, capped, visibility, false), weights};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3)
    fail(ErrorKind::Unsupported, "qk_matmul_output_mode = {} is not supported, only 0 to 3", stage);
  call.set_output(3, stages[stage]);

  const Value y = weigh_values(b, weights, ir::cast(b, v, b.dtype(q)));
  return b.rank(call.input(kQuery)) == 3 ? merge_heads(b, y) : y;
}

Value lower_rotary_embedding(Builder& b, Call& call) {
  const bool is_merged = b.rank(call.input(0)) == 3;
  if (!is_merged) call.ignore("num_heads");
  const Value x = is_merged ? split_heads(b, call.input(0), call.integer("num_heads")) : call.input(0);
  const Dims shape = shape_of_rank(b, x, "the input", 4, 4);
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Expr rotated = given == 0 ? shape[3] : check_positive("rotary_embedding_dim", given);
  b.require(less_equal(rotated, shape[3]), "it would rotate {} features of {}", {rotated, shape[3]});
  const Expr pairs = divide_exactly(b, "the number of rotated features", rotated, 2);
  const std::optional<Value> positions = call.has_input(3) ? std::optional(bounded_input(b, call, 3)) : std::nullopt;
  const auto angles = [&](size_t position) {
    Value cache = call.input(position);
    if (positions) {
      shape_of_rank(b, cache, "a cache", 2, 2);
      cache = gather(b, cache, *positions, 0, call.input_name(3));
    }
    return stretch(b, cache, {shape[0], shape[2], pairs}, "a cache");
  };
  const Value cosines = angles(1);
  const Value sines = angles(2);
  const bool is_interleaved = call.flag("interleaved");

  const Value y = b.map(with(shape, 3, rotated), [&](MapBuilder& m, const Dims& i) {
    const Expr pair = is_interleaved ? floor_div(i[3], 2) : mod(i[3], pairs);
    const Expr sign = 2 * (is_interleaved ? mod(i[3], 2) : floor_div(i[3], pairs)) - 1;
    const Scalar partner = m.load(x, with(i, 3, i[3] - sign * (is_interleaved ? 1 : pairs)));
    const Dims at{i[0], i[2], pair};
    return m.load(x, i) * m.load(cosines, at) + partner * m.load(sines, at) * cast(m.index(sign), b.dtype(x));
  });
  const Value whole = rotated == shape[3] ? y : ir::concat(b, {y, ir::slice(b, x, 3, rotated, shape[3] - rotated)}, 3);
  return is_merged ? merge_heads(b, whole) : whole;
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", lower_attention},
    {"RotaryEmbedding", lower_rotary_embedding},
};

}  // namespace

Family attention_operators() { return kAttentionOperators; }

}  // namespace lw::onnx
