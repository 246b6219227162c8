// Layers of decoders that take a state from the call before, and give the next.
#include "onnx/operators/heads.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"
#include "onnx/operators/unrolling.h"

namespace lw::onnx {
namespace {

// A depthwise convolution that continues from the last elements of the call before.
Value lower_causal_conv(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = shape_of_rank(b, x, "the input", 3, 3);
  const Dims filters = shape_of_rank(b, call.input(1), "the tensor of weights", 3, 3);
  if (!ir::constant_shape(filters)) fail(ErrorKind::Unsupported, "its weights must have a fixed shape");
  const int64_t taps = check_positive("the kernel's width", filters[2].constant_term());
  const Value past = call.has_input(3) ? call.input(3) : ir::fill(b, with(shape, 2, taps - 1), 0, b.dtype(x));
  require_equal(b, "the length of the past state", shape_of_rank(b, past, "the past state", 3, 3)[2], taps - 1);
  const Value padded = ir::concat(b, {past, x}, 2);
  call.set_output(1, ir::slice(b, padded, 2, shape[2], taps - 1));
  Value y = ir::convolution(b, padded, call.input(1), {{taps}, {1}, {1}, {0}, {0}}, filters[0].constant_term());
  if (call.has_input(2)) y = ir::binary(b, Op::Add, y, per_channel(b, call.input(2), shape, "the bias"));
  if (call.choice("activation", {"none", "silu", "swish"}) == "none") return y;
  return map_widened(b, y, [](Scalar v) { return v * apply(Op::Sigmoid, v); });
}

// The state of each head is a matrix of [key features, value features].
Value lower_linear_attention(Builder& b, Call& call) {
  enum Input : uint8_t { kQuery, kKey, kValue, kState, kDecay, kRate };
  call.ignore("chunk_size");  // a hint for speed
  const std::string_view rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t heads = call.integer("kv_num_heads");
  const auto by_heads = [&](Input position, int64_t count) {
    return split_heads(b, widen(b, call.input(position)), count);
  };
  const Value queries = by_heads(kQuery, call.integer("q_num_heads"));
  const Value keys = by_heads(kKey, heads);
  const Value values = by_heads(kValue, heads);
  const Dims sizes = b.shape(keys);
  const Dims shape{sizes[0], heads, sizes[3], b.shape(values)[3]};
  const int64_t steps = unrolled_steps(sizes[2]);
  // One step of [batch, heads, steps, features], as a row or as a column.
  const auto row = [&](Value x, int64_t step) {
    require_equal(b, "a sequence's length", b.shape(x)[2], steps);
    return ir::slice(b, x, 2, step, 1);
  };
  const auto column = [&](Value x, int64_t step) { return ir::transpose(b, row(x, step), {0, 1, 3, 2}); };

  Value state = call.has_input(kState) ? stretch(b, widen(b, call.input(kState)), shape, "the past state")
                                       : ir::fill(b, shape, 0, b.dtype(keys));
  std::vector<Value> outputs;
  for (int64_t step = 0; step < steps; ++step) {
    if (rule.starts_with("gated")) {
      const Value decay = ir::unary(b, Op::Exp, column(by_heads(kDecay, heads), step));
      state = ir::binary(b, Op::Mul, state, stretch(b, decay, shape, "the decay"));
    }
    Value update = row(values, step);
    if (rule.ends_with("delta")) {
      const Dims rates = shape_of_rank(b, call.input(kRate), "beta", 3, 3);
      const Value rate =
          ir::transpose(b, ir::reshape(b, widen(b, call.input(kRate)), joined({rates, {1}})), {0, 2, 1, 3});
      const Value recalled = ir::reduce(b, Op::Add, ir::binary(b, Op::Mul, state, column(keys, step)), {2});
      update = ir::elementwise(b, {update, recalled, stretch(b, row(rate, step), b.shape(update), "beta")},
                               [](Scalars in) { return (in[0] - in[1]) * in[2]; });
    }
    state = ir::elementwise(b, {state, column(keys, step), update}, [](Scalars in) { return in[0] + in[1] * in[2]; });
    const double scale = call.real("scale", 0);
    const Value transposed = ir::transpose(b, state, {0, 1, 3, 2});
    outputs.push_back(
        attention_scores(b, row(queries, step), transposed, scale == 0 ? std::nullopt : std::optional(scale)));
  }
  call.set_output(1, ir::cast(b, state, b.dtype(call.input(call.has_input(kState) ? kState : kQuery))));
  return ir::cast(b, merge_heads(b, ir::concat(b, outputs, 2)), b.dtype(call.input(kQuery)));
}

// Writes each row's new entries into its cache.
Value lower_tensor_scatter(Builder& b, Call& call) {
  const Value cache = call.input(0);
  const Value update = call.input(1);
  const Dims shape = shape_of_rank(b, cache, "the cache", 2);
  const Dims added = shape_of_rank(b, update, "the update", b.rank(cache), b.rank(cache));
  const int axis = to_axis(call.integer("axis", -2), b.rank(cache));
  if (axis == 0) fail(ErrorKind::InvalidModel, "its axis cannot be the batch");
  for (int other = 0; other < b.rank(cache); ++other) {
    if (other != axis) require_equal(b, "a size of the update", added[other], shape[other]);
  }
  b.require(less_equal(added[axis], shape[axis]), "{} entries do not fit in a cache of {}", {added[axis], shape[axis]});
  const bool is_circular = call.choice("mode", {"linear", "circular"}) == "circular";
  const Value starts = call.has_input(2) ? stretch(b, bounded_input(b, call, 2), {shape[0]}, "write_indices")
                                         : ir::fill(b, {shape[0]}, 0, DType::Int64);
  const Expr places = shape[axis] - added[axis] + 1;
  const int check = call.has_input(2) ? b.add_check(call.input_name(2), places) : MapBuilder::kUnreported;
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar start = cast(m.load(starts, {index[0]}), DType::Int64);
    const Scalar capacity = m.index(shape[axis]);
    const Scalar entry =
        is_circular ? apply(Op::Rem, m.index(index[axis]) - apply(Op::Rem, start, capacity) + capacity, capacity)
                    : m.index(index[axis] - m.checked_index(start, places, check));
    const Scalar is_new =
        apply(Op::And, apply(Op::LessEqual, 0.0, entry), apply(Op::Less, entry, m.index(added[axis])));
    const Expr source = m.checked_index(entry, added[axis], MapBuilder::kUnreported);
    return select(is_new, m.load(update, with(index, axis, source), is_new), m.load(cache, index));
  });
}

constexpr Operator kStatefulOperators[] = {
    {"CausalConvWithState", lower_causal_conv},
    {"LinearAttention", lower_linear_attention},
    {"TensorScatter", lower_tensor_scatter},
};

}  // namespace

Family stateful_operators() { return kStatefulOperators; }

}  // namespace lw::onnx
