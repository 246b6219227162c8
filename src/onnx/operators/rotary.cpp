// Rotary embeddings of positions.
#include "onnx/operators/rotary.h"

#include "onnx/operators/heads.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

Expr count_pairs(Builder& b, Call& call, const Expr& features) {
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Expr rotated = given == 0 ? features : check_positive("rotary_embedding_dim", given);
  return divide_exactly(b, "the number of rotated features", rotated, 2);
}

Value lower_rotary_embedding(Builder& b, Call& call) {
  const bool is_merged = b.rank(call.input(0)) == 3;
  if (!is_merged) call.ignore("num_heads");
  const Value x = is_merged ? split_heads(b, call.input(0), call.integer("num_heads")) : call.input(0);
  const Dims shape = shape_of_rank(b, x, "the input", 4, 4);
  const Dims wanted{shape[0], shape[2], count_pairs(b, call, shape[3])};
  const auto [cosines, sines] = call.has_input(3)
                                    ? cached_angles(b, call, 1, bounded_input(b, call, 3), call.input_name(3))
                                    : Angles{call.input(1), call.input(2)};
  const Value y = rotate(b, x, {stretch(b, cosines, wanted, "a cache"), stretch(b, sines, wanted, "a cache")},
                         call.flag("interleaved"));
  return is_merged ? merge_heads(b, y) : y;
}

// Its positions come second and may be only the first one, and the caches may give the size of a head.
Value lower_contrib_rotary_embedding(Builder& b, Call& call) {
  if (call.flag("is_packed_batching")) fail(ErrorKind::Unsupported, "packed batches are not supported");
  call.ignore("scale");  // as ONNX Runtime does
  const Dims given = shape_of_rank(b, call.input(0), "the input", 3, 4);
  const Expr pairs = shape_of_rank(b, call.input(2), "a cache", 2, 2)[1];
  Value x = call.input(0);
  if (const int64_t named = call.integer("num_heads", 0); given.size() == 3) {
    const Expr heads = named > 0 && call.integer("rotary_embedding_dim", 0) > 0
                           ? named
                           : divide_exactly(b, "the hidden size", given[2], pairs * 2);
    if (!heads.constant()) fail(ErrorKind::Unsupported, "the number of heads must be fixed");
    x = split_heads(b, x, heads.constant_term());
  }
  const Dims shape = b.shape(x);
  const Expr wanted = count_pairs(b, call, shape[3]);
  if (equal(pairs, wanted) == 0) fail(ErrorKind::Unsupported, "only caches of half the rotated features are supported");
  require_equal(b, "the width of a cache", pairs, wanted);
  Value positions = bounded_input(b, call, 1);
  if (b.rank(positions) < 2) positions = positions_from(b, as_scalar(b, positions, "the position"), shape[0], shape[2]);
  positions = stretch(b, positions, {shape[0], shape[2]}, "the positions");
  const Value y = rotate(b, x, cached_angles(b, call, 2, positions, call.input_name(1)), call.flag("interleaved"));
  return given.size() == 3 ? merge_heads(b, y) : y;
}

constexpr Operator kRotaryOperators[] = {
    {"RotaryEmbedding", lower_rotary_embedding},
    {"RotaryEmbedding", lower_contrib_rotary_embedding, kMicrosoft},
};

}  // namespace

Value rotate(Builder& b, Value x, const Angles& angles, bool is_interleaved) {
  const Dims shape = b.shape(x);
  const Expr pairs = b.shape(angles.cosines)[2];
  const Expr rotated = pairs * 2;
  b.require(less_equal(rotated, shape[3]), "it would rotate {} features of {}", {rotated, shape[3]});
  const Value y = b.map(with(shape, 3, rotated), [&](MapBuilder& m, const Dims& i) {
    const Expr pair = is_interleaved ? floor_div(i[3], 2) : mod(i[3], pairs);
    const Expr sign = 2 * (is_interleaved ? mod(i[3], 2) : floor_div(i[3], pairs)) - 1;
    const Scalar partner = m.load(x, with(i, 3, i[3] - sign * (is_interleaved ? 1 : pairs)));
    const Dims at{i[0], i[2], pair};
    return m.load(x, i) * m.load(angles.cosines, at) +
           partner * m.load(angles.sines, at) * cast(m.index(sign), b.dtype(x));
  });
  return rotated == shape[3] ? y : ir::concat(b, {y, ir::slice(b, x, 3, rotated, shape[3] - rotated)}, 3);
}

Angles cached_angles(Builder& b, Call& call, size_t cosines, Value positions, const std::string& source) {
  const Expr pairs = shape_of_rank(b, call.input(cosines), "a cache", 2, 2)[1];
  require_equal(b, "the width of the sines", shape_of_rank(b, call.input(cosines + 1), "a cache", 2, 2)[1], pairs);
  return {gather(b, call.input(cosines), positions, 0, source),
          gather(b, call.input(cosines + 1), positions, 0, source)};
}

Value positions_from(Builder& b, Value first, const Expr& batch, const Expr& tokens) {
  return b.map({batch, tokens},
               [&](MapBuilder& m, const Dims& i) { return m.load(first, part(i, 0, b.rank(first))) + m.index(i[1]); });
}

Family rotary_operators() { return kRotaryOperators; }

}  // namespace lw::onnx
