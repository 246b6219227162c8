// The standard Attention.
#include "onnx/operators/heads.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"
#include "onnx/operators/visibility.h"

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

Visibility read_visibility(Builder& b, Call& call, const Dims& shape, const Expr& past) {
  Visibility visibility{{}, {}, past, call.integer("left_window_size", -1), call.integer("right_window_size", -1)};
  if (call.flag("is_causal")) visibility.ahead = 0;
  if (call.has_input(kMask)) visibility.mask = mask_input(b, call, shape);
  if (call.has_input(kKeyCounts)) {
    const Expr rows = shape_of_rank(b, call.input(kKeyCounts), "nonpad_kv_seqlen", 1, 1)[0];
    require_equal(b, "the length of nonpad_kv_seqlen", rows, shape[0]);
    visibility.key_counts = bounded_input(b, call, kKeyCounts, shape[3]);
    visibility.past.reset();
  }
  return visibility;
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
  const Value capped = soft_capped(b, raw, call.real("softcap", 0));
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

constexpr Operator kAttentionOperators[] = {{"Attention", lower_attention}};

}  // namespace

Family attention_operators() { return kAttentionOperators; }

}  // namespace lw::onnx
