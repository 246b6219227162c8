#include "onnx/operators/heads.h"

namespace lw::onnx {
namespace {

// Keys or values with the batch and the heads of `queries`.
Value share_heads(Builder& b, Value x, const Dims& queries) {
  const Dims shape = shape_of_rank(b, x, "a key or value", 4, 4);
  require_equal(b, "the batch size of the keys and values", shape[0], queries[0]);
  const Expr group = divide_exactly(b, "the number of query heads", queries[1], shape[1]);
  return b.map({queries[0], queries[1], shape[2], shape[3]},
               [&](MapBuilder& m, const Dims& index) { return m.load(x, with(index, 1, floor_div(index[1], group))); });
}

}  // namespace

Value split_heads(Builder& b, Value x, int64_t heads) {
  const Dims shape = shape_of_rank(b, x, "a query, key or value", 3, 3);
  const Expr features = divide_exactly(b, "the hidden size", shape[2], check_positive("the number of heads", heads));
  return ir::transpose(b, ir::reshape(b, x, {shape[0], shape[1], heads, features}), {0, 2, 1, 3});
}

Value merge_heads(Builder& b, Value x) {
  const Dims shape = b.shape(x);
  return ir::reshape(b, ir::transpose(b, x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

Value attention_scores(Builder& b, Value q, Value k, std::optional<double> scale) {
  const Dims shape = shape_of_rank(b, q, "the query", 4, 4);
  const Value products = ir::matmul(b, q, ir::transpose(b, share_heads(b, k, shape), {0, 1, 3, 2}));
  return map_widened(b, products, [&](Scalar x) {
    return scale ? x * *scale : x * (1.0 / apply(Op::Sqrt, cast(x.builder->index(shape[3]), x.type())));
  });
}

Value weigh_values(Builder& b, Value weights, Value v) {
  return ir::matmul(b, weights, share_heads(b, v, b.shape(weights)));
}

}  // namespace lw::onnx
