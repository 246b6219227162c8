// The standard Attention and RotaryEmbedding.
#include "onnx/operators/heads.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

enum AttentionInput : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

Value heads_input(Builder& b, Call& call, size_t position, std::string_view heads_attribute) {
  const Value x = call.input(position);
  if (b.rank(x) == 3) return split_heads(b, x, call.integer(heads_attribute));
  const Dims shape = shape_of_rank(b, x, "a query, key or value", 4, 4);
  if (call.has(heads_attribute)) require_equal(b, "the number of heads", shape[1], call.integer(heads_attribute));
  return x;
}

Value apply_mask(Builder& b, Value scores, Value mask) {
  const Dims shape = b.shape(scores);
  const Dims own = shape_of_rank(b, mask, "the mask", 1, 4);
  const bool is_bool = b.dtype(mask) == DType::Bool;
  // Keys past the mask's end are masked.
  b.require(less_equal(own.back(), shape[3]), "the mask covers {} keys of {}", {own.back(), shape[3]});
  const Dims none(own.size());
  mask = ir::pad(b, mask, none, with(none, b.rank(mask) - 1, shape[3] - own.back()),
                 ir::fill(b, {}, is_bool ? 0 : -kInfinity, b.dtype(mask)));
  return ir::elementwise(b, {scores, stretch(b, mask, shape, "the mask")}, [&](Scalars in) {
    return is_bool ? select(in[1], in[0], constant_like(in[0], -kInfinity)) : in[0] + cast(in[1], in[0].type());
  });
}

// Hides the keys that their position rules out. `past` keys come before the first query.
Value apply_window(Builder& b, Call& call, Value scores, const Expr& past) {
  const Dims shape = b.shape(scores);
  const int64_t behind = call.integer("left_window_size", -1);
  int64_t ahead = call.integer("right_window_size", -1);
  if (call.flag("is_causal")) ahead = 0;
  const std::optional<Value> key_counts = call.optional_input(kKeyCounts);
  if (key_counts) {
    require_equal(b, "the length of nonpad_kv_seqlen", shape_of_rank(b, *key_counts, "nonpad_kv_seqlen", 1, 1)[0],
                  shape[0]);
  }
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar key = m.index(index[3]);
    Scalar query = m.index(index[2] + past);
    Scalar is_visible = m.condition(1);
    const auto also = [&](Scalar condition) { is_visible = apply(Op::And, is_visible, condition); };
    if (key_counts) {
      const Scalar count = m.load(*key_counts, {index[0]});
      query = count + m.index(index[2] - shape[2]);
      also(apply(Op::Less, key, count));
    }
    if (behind >= 0) also(apply(Op::LessEqual, query - key, m.index(behind)));
    if (ahead >= 0) also(apply(Op::LessEqual, key - query, m.index(ahead)));
    return select(is_visible, m.load(scores, index), m.constant(-kInfinity, b.dtype(scores)));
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
  const Value masked =
      apply_window(b, call, call.has_input(kMask) ? apply_mask(b, capped, call.input(kMask)) : capped, past);

  // Softmax is computed in at least float32 anyway.
  const bool wants_double = call.dtype("softmax_precision", DType::Float32) == DType::Float64;
  Value weights =
      ir::cast(b, ir::softmax(b, wants_double ? ir::cast(b, masked, DType::Float64) : masked, {3}), b.dtype(q));
  if (masked != capped) {
    // A query that sees no key gives zeros.
    weights = ir::elementwise(b, {ir::unary(b, Op::IsNan, weights), weights},
                              [](Scalars in) { return select(in[0], constant_like(in[1], 0), in[1]); });
  }
  const std::array stages{raw, capped, masked, weights};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail(ErrorKind::InvalidModel, "qk_matmul_output_mode is {}; expected 0 to 3", stage);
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
  const auto angles = [&](size_t position) {
    Value cache = call.input(position);
    if (call.has_input(3)) {
      shape_of_rank(b, cache, "a cache", 2, 2);
      cache = gather(b, cache, call.input(3), 0, call.input_name(3));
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
