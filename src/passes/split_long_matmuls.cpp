#include <algorithm>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

constexpr int64_t kLeastLongK = 16384;
constexpr int64_t kLeastKInASlice = 1024;
constexpr int64_t kMostResults = int64_t{256} * 256;
constexpr int64_t kResultsInATile = int64_t{64} * 64;
constexpr int64_t kTilesThatFillTheGpu = 512;

// A product of free sizes counts pixels. One free size is most often a short length.
bool may_be_long(const ir::Expr& k) {
  const auto is_product = [](const ir::Term& term) { return term.factors.size() > 1; };
  return k.constant() >= kLeastLongK || std::ranges::any_of(k.terms(), is_product);
}

// [batch, heads, rows, k] as [batch * heads, slices, rows, k of a slice], filled with zeros.
ir::Value in_slices(ir::Builder& b, ir::Value x, const ir::Expr& slices, const ir::Expr& length) {
  const ir::Dims shape = b.shape(x);
  return b.map({shape[0] * shape[1], slices, shape[2], length}, [&](ir::MapBuilder& m, const ir::Dims& i) {
    const ir::Dims matrix = unflatten_index(i[0], std::span(shape).first(2));
    const ir::Expr k = i[1] * length + i[3];
    return m.load(x, {matrix[0], matrix[1], i[2], k}, m.condition(less(k, shape[3])));
  });
}

}  // namespace

ir::Graph split_long_matmuls(const ir::Graph& graph) {
  Rewriter rewriter(graph);
  const auto rule = [&](ir::Value value) -> std::optional<ir::Value> {
    const ir::Node& node = graph[value];
    if (node.as<ir::MatMul>() == nullptr || node.dtype != DType::Float32) return std::nullopt;
    const ir::Expr& k = graph[node.operands[0]].shape[3];
    const int64_t results = (node.shape[2] * node.shape[3]).constant().value_or(0);
    // Weights keep the one layout that other plans share.
    const auto is_weights = [&](ir::Value operand) {
      return rewriter.is_constant(operand) || widens_bytes(graph, graph[operand]);
    };
    if (results == 0 || results > kMostResults || !may_be_long(k) || std::ranges::any_of(node.operands, is_weights))
      return std::nullopt;

    const int64_t matrices = std::max<int64_t>((node.shape[0] * node.shape[1]).constant().value_or(1), 1);
    const int64_t tiles = matrices * ((results + kResultsInATile - 1) / kResultsInATile);
    const ir::Expr slices = max(min(floor_div(k, kLeastKInASlice), kTilesThatFillTheGpu / tiles), 1);
    if (slices == 1) return std::nullopt;
    const ir::Expr length = ceil_div(k, slices * 8) * 8;
    ir::Builder& b = rewriter.builder();
    const std::vector operands{in_slices(b, rewriter[node.operands[0]], slices, length),
                               in_slices(b, rewriter[node.operands[1]], slices, length)};
    const ir::Value parts = b.add(node.primitive, operands, node.dtype,
                                  {node.shape[0] * node.shape[1], slices, node.shape[2], node.shape[3]});
    return reshape(b, reduce(b, ir::Op::Add, parts, {1}), node.shape);
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
