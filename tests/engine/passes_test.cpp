#include "passes/passes.h"

#include <algorithm>

#include "engine/cases.h"

namespace lw::test {
namespace {

using ir::Builder;
using ir::Op;
using ir::Value;

ir::Graph live_graph(Builder b, Value output) { return passes::remove_dead_nodes(std::move(b).finish({output})); }

std::string after(ir::Graph graph) { return to_string(passes::remove_dead_nodes(std::move(graph))); }

template <typename Primitive>
int64_t count_of(const ir::Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const ir::Node& node) { return node.as<Primitive>() != nullptr; });
}

// softmax(q k^T / 4 + bias) v, with softmax over `axis`.
ir::Graph attention_graph(int axis, int64_t features = 8) {
  Builder b;
  const ir::Expr tokens = b.add_size("t");
  const Value q = b.input(kFloat, {1, 2, tokens, features});
  const Value k = b.input(kFloat, {1, 2, features, tokens});
  const Value v = b.input(kFloat, {1, 2, tokens, features});
  const Value bias = b.input(kFloat, {tokens});
  const Value scores = binary(b, Op::Add, matmul(b, binary(b, Op::Div, q, fill(b, {}, 4, kFloat)), k), bias);
  const Value output = matmul(b, softmax(b, scores, {axis}), v);
  return live_graph(std::move(b), output);
}

TEST(Builder, ShapeArithmeticLeavesTheGraph) {
  Builder b;
  const Value x = b.input(kFloat, {b.add_size("n"), 6});
  const Value shape = integers(b, b.shape(x), {2});
  const Value doubled = binary(b, Op::Mul, slice(b, shape, 0, 0, 1), fill(b, {}, 2, DType::Int64));
  const Value output = reshape(b, x, b.known_integers(concat(b, {doubled, integers(b, {3}, {1})}, 0)).value());
  EXPECT_EQ(to_string(live_graph(std::move(b), output)),
            "%0: float32[n, 6] = input 0\n"
            "%1: float32[2*n, 3] = map { %0[(i0/2), -6*(i0/2) + 3*i0 + i1] }\n"
            "return %1\n");
}

TEST(FuseAttention, TakesInTheScaleAndTheBias) {
  EXPECT_EQ(after(passes::fuse_attention(attention_graph(3), Precision::Default)),
            "%0: float32[1, 2, t, 8] = input 0\n"
            "%1: float32[1, 2, 8, t] = input 1\n"
            "%2: float32[1, 2, t, 8] = input 2\n"
            "%3: float32[t] = input 3\n"
            "%4: float32[1, 2, t, 8] = map { %1[0, i1, i3, i2] }\n"
            "%5: float32[1, 2, t, 8] = attention %0, %4, %2 "
            "{ t0 = accumulator(); t1 = 0.25; t2 = mul(t0, t1); t3 = %3[i3]; add(t2, t3) }\n"
            "return %5\n");
}

TEST(FuseAttention, LeavesWhatTheKernelDoesNotCompute) {
  EXPECT_EQ(count_of<ir::Attention>(passes::fuse_attention(attention_graph(2), Precision::Default)), 0);
  EXPECT_EQ(count_of<ir::Attention>(passes::fuse_attention(attention_graph(3, 520), Precision::Default)), 0);
}

TEST(MergeProjections, MakesOneMatmulOfQueriesKeysAndValues) {
  const ir::Graph fused = passes::remove_dead_nodes(passes::fuse_attention(
      passes::remove_dead_nodes(graph_of(find_case("CausalSelfAttention"))), Precision::Default));
  EXPECT_EQ(count_of<ir::MatMul>(fused), 4);
  EXPECT_EQ(count_of<ir::MatMul>(passes::remove_dead_nodes(passes::merge_projections(fused))), 2);
}

TEST(AlignChannels, PadsToSixteenBytesOfTheStoredType) {
  const ir::Graph graph = passes::remove_dead_nodes(graph_of(find_case("Convolutions")));
  for (const auto& [precision, channels] : {std::pair(Precision::Default, 4), std::pair(Precision::Fp16, 8)}) {
    const ir::Graph aligned = passes::align_channels(graph, precision);
    const auto first =
        std::ranges::find_if(aligned.nodes, [](const ir::Node& node) { return node.as<ir::Conv>() != nullptr; });
    EXPECT_EQ(aligned[first->operands[0]].shape[3], channels);
  }
}

}  // namespace
}  // namespace lw::test
