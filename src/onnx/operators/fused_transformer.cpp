// The layers that ONNX Runtime's transformer optimiser fuses, taken apart again.
#include "onnx/operators/heads.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

constexpr double kFusedNormEpsilon = 1e-12;

Standardized standardize_rows(Builder& b, Call& call, Value x, bool centre = true) {
  return standardize(b, x, {to_axis(-1, b.rank(x))}, call.real("epsilon", kFusedNormEpsilon), centre);
}

Value sum_with_skip(Builder& b, Call& call, size_t bias_position) {
  Value sum = call.input(0);
  if (call.has_input(bias_position)) sum = ir::binary(b, Op::Add, sum, call.input(bias_position));
  sum = ir::binary(b, Op::Add, sum, call.input(1));
  call.set_output(3, sum);
  return sum;
}

Value normalize_with_skip(Builder& b, Call& call, size_t bias_position, std::optional<Value> shift, bool centre) {
  const Value sum = sum_with_skip(b, call, bias_position);
  const Standardized rows = standardize_rows(b, call, sum, centre);
  call.set_output(1, ir::cast(b, rows.mean.value_or(ir::fill(b, b.shape(rows.inverse_deviation), 0, DType::Float32)),
                              DType::Float32));
  call.set_output(2, ir::cast(b, rows.inverse_deviation, DType::Float32));
  return scale_and_shift(b, rows.value, call.input(2), shift, b.dtype(sum));
}

Value lower_skip_layer_normalization(Builder& b, Call& call) {
  return normalize_with_skip(b, call, 4, call.optional_input(3), true);
}

Value lower_skip_rms_normalization(Builder& b, Call& call) { return normalize_with_skip(b, call, 3, {}, false); }

Value lower_embed_layer_normalization(Builder& b, Call& call) {
  enum Input : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kScale, kBias, kMask, kPositionIds };
  const Dims ids = shape_of_rank(b, call.input(kIds), "input_ids", 2, 2);
  const auto embed = [&](Input table, Input indices) {
    shape_of_rank(b, call.input(table), "an embedding", 2, 2);
    const Value rows = stretch(b, bounded_input(b, call, indices), ids, "the ids");
    return gather(b, call.input(table), rows, 0, call.input_name(indices));
  };
  const auto first_positions = [&] {
    const Expr known = shape_of_rank(b, call.input(kPositions), "an embedding", 2, 2)[0];
    b.require(less_equal(ids[1], known), "the sequence has {} tokens, and the model only {} positions",
              {ids[1], known});
    return ir::slice(b, call.input(kPositions), 0, 0, ids[1]);
  };
  const Value positions = call.has_input(kPositionIds) ? embed(kPositions, kPositionIds) : first_positions();
  Value sum = ir::binary(b, Op::Add, embed(kWords, kIds), positions);
  if (call.has_input(kSegmentIds)) sum = ir::binary(b, Op::Add, sum, embed(kSegments, kSegmentIds));

  call.ignore("mask_index_type");  // says only whether a later node reads the lengths
  const Value mask =
      call.has_input(kMask) ? stretch(b, call.input(kMask), ids, "the mask") : ir::fill(b, ids, 0, DType::Int32);
  const Value is_token =
      ir::elementwise(b, {mask}, [](Scalars in) { return cast(apply(Op::Equal, in[0], 1.0), DType::Int32); });
  call.set_output(1, drop_axes(b, ir::reduce(b, Op::Add, is_token, {1}), {1}));
  call.set_output(2, sum);
  return scale_and_shift(b, standardize_rows(b, call, sum).value, call.input(kScale), call.input(kBias), b.dtype(sum));
}

// The mask holds where each row's keys end. Where they start follows in one of 2 * batch numbers. In one of
// 3 * batch + 2, what follows serves only kernels that pack the rows.
Value keys_between_bounds(Builder& b, Value mask, const Dims& scores) {
  const Expr& rows = scores[0];
  const Expr length = b.shape(mask)[0];
  const Expr has_starts = length == rows ? 0 : equal(length, rows * 2);
  b.require(either(equal(length, rows), either(has_starts, equal(length, rows * 3 + 2))),
            "the mask has {} elements; expected {}, {} or {}", {length, rows, rows * 2, rows * 3 + 2});
  return b.map({rows, 1, 1, scores[3]}, [&](MapBuilder& m, const Dims& i) {
    const Scalar key = m.index(i[3]);
    const Scalar is_before_end = apply(Op::Less, key, cast(m.load(mask, {i[0]}), DType::Int64));
    if (has_starts == 0) return is_before_end;
    const Scalar start = cast(m.load(mask, {rows + i[0]}, m.condition(has_starts)), DType::Int64);
    return apply(Op::And, is_before_end, apply(Op::LessEqual, start, key));
  });
}

// `given` holds the bounds of each row's keys, or a flag for each key, or one for each query and key.
Value add_padding_mask(Builder& b, Value scores, Value given, double penalty) {
  const Dims shape = b.shape(scores);
  const int rank = b.rank(given);
  if (rank < 1 || rank > 3) fail(ErrorKind::Unsupported, "a mask of rank {} is not supported", rank);
  const Value mask = rank == 1   ? keys_between_bounds(b, given, shape)
                     : rank == 2 ? stretch(b, given, {shape[0], shape[3]}, "the mask")
                                 : stretch(b, given, {shape[0], shape[2], shape[3]}, "the mask");
  return b.map(shape, [&](MapBuilder& m, const Dims& i) {
    const Scalar is_kept =
        rank == 1 ? m.load(mask, {i[0], 0, 0, i[3]})
                  : apply(Op::Less, 0.0, m.load(mask, rank == 2 ? Dims{i[0], i[3]} : Dims{i[0], i[2], i[3]}));
    const Scalar score = m.load(scores, i);
    return score + select(is_kept, constant_like(score, 0), constant_like(score, penalty));
  });
}

// The mask of Attention or QAttention. A bound past the last key means the end, and a negative one is an error.
std::optional<Value> packed_mask_input(Builder& b, Call& call, size_t position) {
  if (!call.has_input(position)) return std::nullopt;
  return b.rank(call.input(position)) == 1 ? bounded_input(b, call, position) : call.input(position);
}

// On queries, keys and values of [batch, heads, tokens, features]. The first `past` keys come before the first query.
Value attend(Builder& b, Call& call, const std::array<Value, 3>& qkv, const Expr& past, std::optional<Value> mask,
             std::optional<Value> bias) {
  const double scale = call.real("scale", 0);
  const double penalty = call.real("mask_filter_value", -10000);
  Value scores = widen(b, attention_scores(b, qkv[0], qkv[1], scale == 0 ? std::nullopt : std::optional(scale)));
  const Dims shape = b.shape(scores);
  if (bias) scores = ir::binary(b, Op::Add, scores, stretch(b, widen(b, *bias), shape, "the attention bias"));
  if (mask) scores = add_padding_mask(b, scores, *mask, penalty);
  if (call.flag("unidirectional")) {
    const Value unmasked = scores;
    scores = b.map(shape, [&](MapBuilder& m, const Dims& i) {
      // Where there are more keys than queries, ONNX Runtime's last query still sees them all.
      const Expr sees_all = shape[3] == shape[2] + past ? 0 : equal(i[2] + 1, shape[2]);
      const Scalar is_visible = m.condition(either(less_equal(i[3], i[2] + past), sees_all));
      const Scalar score = m.load(unmasked, i);
      return select(is_visible, score, score - kInfinity);
    });
  }
  return merge_heads(b, weigh_values(b, ir::cast(b, ir::softmax(b, scores, {3}), b.dtype(qkv[2])), qkv[2]));
}

// `packed` is the projection to queries, keys and values, without its bias. `past` stacks the keys and the values.
Value attend_packed(Builder& b, Call& call, Value packed, std::optional<Value> mask, std::optional<Value> past,
                    std::optional<Value> bias) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (call.flag(name)) fail(ErrorKind::Unsupported, "{} is not supported", name);
  }
  call.ignore("rotary_embedding_dim");
  const Expr width = shape_of_rank(b, packed, "the projected input", 3, 3)[2];
  if (call.has_input(2)) packed = ir::binary(b, Op::Add, packed, stretch(b, call.input(2), {width}, "the bias"));
  const Dims sizes = call.has("qkv_hidden_sizes") ? ir::to_dims(call.integers("qkv_hidden_sizes"))
                                                  : Dims(3, divide_exactly(b, "the weights' width", width, 3));
  check_count("qkv_hidden_sizes", sizes.size(), 3);
  require_sizes(b, sizes);
  require_equal(b, "the weights' width", width, sizes[0] + sizes[1] + sizes[2]);
  std::array qkv{ir::slice(b, packed, 2, 0, sizes[0]), ir::slice(b, packed, 2, sizes[0], sizes[1]),
                 ir::slice(b, packed, 2, sizes[0] + sizes[1], sizes[2])};
  for (Value& x : qkv) x = split_heads(b, x, call.integer("num_heads"));
  Expr past_tokens = 0;
  if (past) {
    const Dims shape = shape_of_rank(b, *past, "the past state", 5, 5);
    require_equal(b, "the first size of the past state", shape[0], 2);
    past_tokens = shape[3];
    for (int i = 0; i < 2; ++i)
      qkv[i + 1] = ir::concat(b, {drop_axes(b, ir::slice(b, *past, 0, i, 1), {0}), qkv[i + 1]}, 2);
  }
  if (call.wants_output(1)) {
    const auto half = [&](Value x) { return ir::reshape(b, x, joined({{1}, b.shape(x)})); };
    call.set_output(1, ir::concat(b, {half(qkv[1]), half(qkv[2])}, 0));
  }
  return attend(b, call, qkv, past_tokens, mask, bias);
}

Value lower_packed_attention(Builder& b, Call& call) {
  return attend_packed(b, call, ir::matmul(b, call.input(0), call.input(1)), packed_mask_input(b, call, 3),
                       call.optional_input(4), call.optional_input(5));
}

Value lower_quantized_attention(Builder& b, Call& call) {
  const Shifted x = shifted_input(b, call, 0, 6);
  const Value sums = integer_product(b, x, shifted_input(b, call, 1, 7, -1));
  const Value packed = ir::cast(b, scale_sums(b, sums, call.input(3), call.input(4)), b.dtype(call.input(2)));
  return attend_packed(b, call, packed, packed_mask_input(b, call, 5), call.optional_input(8), {});
}

// One of the tensors that [batch, tokens, heads, count, features] interleaves, as [batch, tokens, heads * features].
Value unpacked(Builder& b, Value packed, int64_t which, int64_t count) {
  const Dims shape = b.shape(packed);
  require_equal(b, "the number of packed tensors", shape[3], count);
  return ir::reshape(b, ir::slice(b, packed, 3, which, 1), {shape[0], shape[1], shape[2] * shape[4]});
}

// Each as [batch, tokens, heads * features].
std::array<Value, 3> separate_inputs(Builder& b, Call& call) {
  const Value query = call.input(0);
  if (b.rank(query) == 5) return {unpacked(b, query, 0, 3), unpacked(b, query, 1, 3), unpacked(b, query, 2, 3)};
  const Value key = call.input(1);
  if (b.rank(key) == 5) return {query, unpacked(b, key, 0, 2), unpacked(b, key, 1, 2)};
  if (b.rank(key) == 4 && b.rank(call.input(2)) == 4)
    return {query, merge_heads(b, key), merge_heads(b, call.input(2))};
  return {query, key, call.input(2)};
}

Value lower_multi_head_attention(Builder& b, Call& call) {
  std::array<Value, 3> qkv = separate_inputs(b, call);
  for (const Value x : qkv) shape_of_rank(b, x, "a query, key or value", 3, 3);
  if (const std::optional<Value> bias = call.optional_input(3)) {
    const Expr length = shape_of_rank(b, *bias, "the bias", 1, 1)[0];
    require_equal(b, "the bias's length", length, b.shape(qkv[0])[2] + b.shape(qkv[1])[2] + b.shape(qkv[2])[2]);
    // Keys and values that come in heads are an earlier call's, and have their bias.
    const bool is_cached = call.has_input(1) && b.rank(call.input(1)) == 4;
    Expr start = 0;
    for (Value& x : std::span(qkv).first(is_cached ? 1 : 3)) {
      const Expr width = b.shape(x)[2];
      x = ir::binary(b, Op::Add, x, ir::slice(b, *bias, 0, start, width));
      start = start + width;
    }
  }
  for (Value& x : qkv) x = split_heads(b, x, call.integer("num_heads"));
  const Expr new_tokens = b.shape(qkv[1])[2];
  for (size_t i = 1; i < qkv.size(); ++i) {
    if (call.has_input(6)) qkv[i] = ir::concat(b, {call.input(5 + i), qkv[i]}, 2);
    call.set_output(i, qkv[i]);
  }
  return attend(b, call, qkv, b.shape(qkv[1])[2] - new_tokens, call.optional_input(4), call.optional_input(5));
}

constexpr Operator kFusedTransformerOperators[] = {
    {"Attention", lower_packed_attention, kMicrosoft},
    {"EmbedLayerNormalization", lower_embed_layer_normalization, kMicrosoft},
    {"MultiHeadAttention", lower_multi_head_attention, kMicrosoft},
    {"QAttention", lower_quantized_attention, kMicrosoft},
    {"SkipLayerNormalization", lower_skip_layer_normalization, kMicrosoft},
    {"SkipSimplifiedLayerNormalization", lower_skip_rms_normalization, kMicrosoft},
};

}  // namespace

Family fused_transformer_operators() { return kFusedTransformerOperators; }

}  // namespace lw::onnx
