// Attention over a cache in which each sequence has a length of its own, as onnxruntime-genai writes it.
#include "onnx/operators/heads.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/rotary.h"
#include "onnx/operators/table.h"
#include "onnx/operators/visibility.h"

namespace lw::onnx {
namespace {

enum GroupQueryInput : uint8_t {
  kNewQueries,
  kNewKeys,
  kNewValues,
  kCachedKeys,
  kCachedValues,
  kLastPositions,
  kLongestLength,
  kCosines,
  kSines,
  kGivenPositions,
  kScoreBias,
  kSinks
};

// Each is [batch, heads, tokens, features].
struct NewTokens {
  Value queries;
  Value keys;
  Value values;
};

NewTokens read_new_tokens(Builder& b, Call& call) {
  const int64_t heads = check_positive("num_heads", call.integer("num_heads"));
  const int64_t shared = check_positive("kv_num_heads", call.integer("kv_num_heads"));
  if (!call.has_input(kNewKeys)) {
    const Value all = split_heads(b, call.input(kNewQueries), heads + 2 * shared);
    return {ir::slice(b, all, 1, 0, heads), ir::slice(b, all, 1, heads, shared),
            ir::slice(b, all, 1, heads + shared, shared)};
  }
  const Value queries = split_heads(b, call.input(kNewQueries), heads);
  const auto read = [&](size_t position) {
    const Value x = split_heads(b, call.input(position), shared);
    if (!call.holds(equal(b.shape(x)[2], b.shape(queries)[2])))
      fail(ErrorKind::Unsupported, "only as many new keys as queries are supported");
    return stretch(b, x, with(b.shape(queries), 1, shared), "a key or value");
  };
  return {queries, read(kNewKeys), read(kNewValues)};
}

// A first prompt is padded at its end. Later tokens are the last of their sequence.
struct SequenceLengths {
  Expr longest;
  Expr cached;  // the room in the past tensors
  bool is_first_prompt = false;
  Value totals = 0;  // int64 [batch]
  Value pasts = 0;
};

SequenceLengths read_sequence_lengths(Builder& b, Call& call, const Expr& batch, const Expr& tokens) {
  const Dims longest = call.sizes_input(kLongestLength, "total sequence length");
  check_count("total_sequence_length", longest.size(), 1);
  b.require(less_equal(tokens, longest[0]), "the total length is {}, with {} new tokens", {longest[0], tokens});
  const Expr cached =
      call.has_input(kCachedKeys) ? shape_of_rank(b, call.input(kCachedKeys), "past_key", 4, 4)[2] : Expr(0);
  const bool is_first_prompt = call.holds(equal(tokens, longest[0]));
  const Value given = call.input(kLastPositions);
  require_equal(b, "the length of seqlens_k", ir::product(b.shape(given)), batch);
  const Value lasts = ir::reshape(b, given, {batch});
  const int check = b.add_check(
      text("{{}} in \"{}\" is out of range; expected the last position of a sequence that its past, its new tokens and "
           "the total length can hold",
           call.input_name(kLastPositions)));
  const Value totals = b.map({batch}, [&](MapBuilder& m, const Dims& i) {
    const Scalar last = cast(m.load(lasts, i), DType::Int64);
    const Scalar holds =
        apply(Op::And, apply(Op::LessEqual, m.index(is_first_prompt ? min(tokens - 1, 0) : tokens - 1), last),
              apply(Op::Less, last, m.index(min(longest[0], cached + tokens))));
    return m.checked(last, holds, check, last) + 1.0;
  });
  const Value pasts = b.map({batch}, [&](MapBuilder& m, const Dims& i) {
    return is_first_prompt ? m.index(0) : apply(Op::Max, m.load(totals, i) - m.index(tokens), 0.0);
  });
  return {longest[0], cached, is_first_prompt, totals, pasts};
}

Angles read_angles(Builder& b, Call& call, const SequenceLengths& lengths, const Expr& batch, const Expr& tokens) {
  if (!call.has_input(kGivenPositions))
    return cached_angles(b, call, kCosines, positions_from(b, lengths.pasts, batch, tokens), "the positions");
  const Value given = bounded_input(b, call, kGivenPositions);
  Value positions = given;
  if (lengths.is_first_prompt) {
    const Value all = ir::reshape(b, given, {ir::product(b.shape(given))});
    require_readable(b, b.shape(all)[0], {batch, tokens});
    positions = positions_from(b, ir::reshape(b, ir::slice(b, all, 0, 0, 1), {}), batch, tokens);
  }
  return cached_angles(b, call, kCosines, stretch(b, positions, {batch, tokens}, "the positions"),
                       call.input_name(kGivenPositions));
}

// Each sequence's past, then its new tokens, then zeros.
Value appended(Builder& b, std::optional<Value> cache, Value fresh, const SequenceLengths& lengths) {
  const Dims shape = b.shape(fresh);
  if (cache) {
    if (b.dtype(*cache) != b.dtype(fresh)) fail(ErrorKind::Unsupported, "a quantised cache is not supported");
    cache = stretch(b, *cache, with(shape, 2, lengths.cached), "a past tensor");
  }
  return b.map(with(shape, 2, max(lengths.longest, lengths.cached)), [&](MapBuilder& m, const Dims& i) {
    if (lengths.is_first_prompt || !cache) return m.load(fresh, i, m.condition(less(i[2], shape[2])));
    const Scalar token = m.index(i[2]) - m.load(lengths.pasts, {i[0]});
    const Scalar is_past = apply(Op::Less, token, 0.0);
    const Scalar is_new = apply(Op::And, apply(Op::Not, is_past), apply(Op::Less, token, m.index(shape[2])));
    const Expr at = m.checked_index(token, max(shape[2], 1), MapBuilder::kUnreported);
    return select(is_past, m.load(*cache, i, apply(Op::And, is_past, m.condition(less(i[2], lengths.cached)))),
                  m.load(fresh, with(i, 2, at), is_new));
  });
}

// A sink is one more score of each head, which has no value.
Value weights_with_sinks(Builder& b, Value scores, const Visibility& visibility, Value sinks) {
  const Dims shape = b.shape(scores);
  const Value column = stretch(b, per_channel(b, widen(b, sinks), shape, "head_sink"), with(shape, 3, 1), "head_sink");
  const Value all = ir::concat(b, {widen(b, hide_keys(b, scores, visibility, false)), column}, 3);
  return ir::slice(b, ir::softmax(b, all, {3}), 3, 0, shape[3]);
}

Value lower_group_query_attention(Builder& b, Call& call) {
  if (call.flag("sliding_window_cache") || call.flag("qk_output"))
    fail(ErrorKind::Unsupported, "sliding_window_cache and qk_output are not supported");
  for (const char* unused : {"k_quant_type", "v_quant_type"}) call.choice(unused, {"NONE"});
  for (const char* unused : {"kv_cache_bit_width", "qk_norm_epsilon"}) call.ignore(unused);
  auto [queries, keys, values] = read_new_tokens(b, call);
  const Dims shape = b.shape(queries);
  const SequenceLengths lengths = read_sequence_lengths(b, call, shape[0], shape[2]);
  const bool is_interleaved = call.flag("rotary_interleaved");
  if (call.flag("do_rotary")) {
    const Angles angles = read_angles(b, call, lengths, shape[0], shape[2]);
    queries = rotate(b, queries, angles, is_interleaved);
    keys = rotate(b, keys, angles, is_interleaved);
  } else {
    for (const size_t unused : {kCosines, kSines, kGivenPositions}) call.ignore_input(unused);
  }
  const auto with_past = [&](Value fresh, size_t cache, size_t output) {
    const Value present = appended(b, call.optional_input(cache), fresh, lengths);
    call.set_output(output, present);
    return lengths.is_first_prompt ? fresh : ir::slice(b, present, 2, 0, lengths.longest);
  };
  keys = with_past(keys, kCachedKeys, 1);
  values = with_past(values, kCachedValues, 2);

  const double scale = call.real("scale", 0);
  const Value raw = attention_scores(b, queries, keys, scale == 0 ? std::nullopt : std::optional(scale));
  const Value scores = soft_capped(b, raw, call.real("softcap", 0));
  Visibility visibility{.key_counts = lengths.totals, .ahead = call.flag("causal", true) ? 0 : -1};
  if (lengths.is_first_prompt) visibility.past = 0;
  if (call.has_input(kScoreBias)) visibility.mask = stretch(b, call.input(kScoreBias), b.shape(raw), "attention_bias");
  const int64_t window = call.integer("local_window_size", -1);
  if (window == 0) fail(ErrorKind::Unsupported, "a window of no keys is not supported");
  if (window > 0) visibility.behind = window - 1;

  std::optional<Value> sinks = call.optional_input(kSinks);
  if (call.integer("smooth_softmax", 0) == 1 && !sinks) sinks = ir::fill(b, {shape[1]}, 0, b.dtype(queries));
  const Value weights = sinks ? weights_with_sinks(b, scores, visibility, *sinks)
                              : attention_weights(b, scores, visibility, widened(b.dtype(queries)));
  return merge_heads(b, weigh_values(b, ir::cast(b, weights, b.dtype(queries)), values));
}

constexpr Operator kGroupQueryOperators[] = {{"GroupQueryAttention", lower_group_query_attention, kMicrosoft}};

}  // namespace

Family group_query_attention_operators() { return kGroupQueryOperators; }

}  // namespace lw::onnx
