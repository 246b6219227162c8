#include <limits>

#include "engine/layers.h"
#include "passes/paging.h"
#include "passes/passes.h"

namespace lw::test {

plan::Plan paged_plan(DType dtype, int64_t features, Precision precision) {
  using ir::Dims;
  using ir::MapBuilder;
  using ir::Value;
  constexpr int64_t kHeads = 6;
  constexpr int64_t kKeyHeads = 2;
  constexpr int64_t kPageTokens = 45;
  ir::Builder b;
  const ir::Expr tokens = b.add_size("tokens");
  const ir::Expr past = b.add_size("past");
  const Value queries = b.input(dtype, {1, kHeads, tokens, features});
  const auto joined = [&] {
    const Value earlier = b.input(dtype, {1, kKeyHeads, past, features});
    return ir::concat(b, {earlier, b.input(dtype, {1, kKeyHeads, tokens, features})}, 2);
  };
  const auto repeated = [&](Value x) {
    return b.map(ir::with(b.shape(x), 1, kHeads), [&](MapBuilder& m, const Dims& i) {
      return m.load(x, ir::with(i, 1, floor_div(i[1], kHeads / kKeyHeads)));
    });
  };
  const Value keys = joined();
  const Value values = joined();
  const Value products = ir::matmul(b, queries, ir::transpose(b, repeated(keys), {0, 1, 3, 2}));
  const Value scores = b.map(b.shape(products), [&](MapBuilder& m, const Dims& i) {
    const ir::Scalar product = m.load(products, i) * 0.125;
    return select(m.condition(less_equal(i[3], i[2] + past)), product,
                  constant_like(product, -std::numeric_limits<double>::infinity()));
  });
  const Value mixed = ir::matmul(b, ir::softmax(b, scores, {3}), repeated(values));
  const passes::CacheTerms cache{
      {{1, 1, 2, 0}, {3, 2, 2, kKeyHeads * features}}, 2 * kKeyHeads * features, kPageTokens};
  ir::Graph graph = passes::page_caches(
                        passes::optimise_attention(std::move(b).finish({mixed, keys, values}), precision), {&cache, 1})
                        .value()
                        .graph;
  const Signature signature{std::vector<TensorInfo>(graph.inputs.size()),
                            std::vector<TensorInfo>(graph.outputs.size())};
  return plan::make_stacked_plan(std::move(graph), signature, precision);
}

}  // namespace lw::test
