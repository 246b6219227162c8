#include "ir/block_weights.h"

#include <algorithm>
#include <bit>

#include "base/rounding.h"

namespace lw::ir {
namespace {

Scalar load_flat(const Builder& b, MapBuilder& m, Value x, const Expr& position) {
  return m.load(x, unflatten_index(position, b.shape(x)));
}

// By making it again, so that no other formula is mistaken for it.
bool is_made_from(const Graph& graph, const Node& node, BlockWeights weights) {
  Builder b;
  const auto stand_in = [&](Value& x) { x = b.input(graph[x].dtype, graph[x].shape); };
  stand_in(weights.codes);
  stand_in(weights.scales);
  if (weights.zeros) stand_in(*weights.zeros);
  const Node& made = b[dequantized(b, weights, node.shape[2].constant_term(), node.shape[3].constant_term())];
  return made.primitive == node.primitive && made.shape == node.shape && made.operands == weights.operands();
}

}  // namespace

std::vector<Value> BlockWeights::operands() const {
  return zeros ? std::vector{codes, *zeros, scales} : std::vector{codes, scales};
}

Scalar load_code(const Builder& b, MapBuilder& m, Value packed, const Expr& position, int64_t bits) {
  const Scalar byte = load_flat(b, m, packed, floor_div(position, 8 / bits));
  if (bits == 8) return byte;
  const Scalar shift = cast(m.index(mod(position, 8 / bits) * bits), DType::UInt8);
  return apply(Op::And, apply(Op::ShiftRight, byte, shift), (1 << bits) - 1);
}

Value dequantized(Builder& b, const BlockWeights& weights, int64_t n, int64_t k) {
  const int64_t blocks = divide_up(k, weights.block);
  return b.map({1, 1, n, k}, [&](MapBuilder& m, const Dims& i) {
    const Expr block = i[2] * blocks + floor_div(i[3], weights.block);
    const Scalar code =
        cast(load_code(b, m, weights.codes, i[2] * blocks * weights.block + i[3], weights.bits), DType::Float32);
    const Scalar zero = weights.zeros ? cast(load_flat(b, m, *weights.zeros, block), DType::Float32)
                                      : constant_like(code, 1 << (weights.bits - 1));
    const Scalar steps = code - zero;
    return cast(steps * cast(load_flat(b, m, weights.scales, block), DType::Float32), b.dtype(weights.scales));
  });
}

std::optional<BlockWeights> block_weights_of(const Graph& graph, const Node& matmul,
                                             const std::vector<bool>& is_constant) {
  if (matmul.as<MatMul>() == nullptr || is_constant[matmul.operands[1]]) return std::nullopt;
  const Node& node = graph[matmul.operands[1]];
  const std::vector<Value>& operands = node.operands;
  if (node.as<Map>() == nullptr || operands.size() < 2 || !constant_shape(node.shape) ||
      !std::ranges::all_of(operands, [&](Value x) { return is_constant[x]; }) ||
      graph[operands[0]].dtype != DType::UInt8 || !is_float(graph[operands.back()].dtype)) {
    return std::nullopt;
  }
  const auto count = [&](Value x) { return product(graph[x].shape).constant_term(); };
  const int64_t k = node.shape[3].constant_term();
  BlockWeights weights{.codes = operands[0], .scales = operands.back()};
  if (operands.size() > 2) weights.zeros = operands[1];
  for (const int64_t bits : {2, 4, 8}) {
    weights.bits = bits;
    weights.block = count(weights.codes) * 8 / bits / std::max<int64_t>(count(weights.scales), 1);
    if (k % 8 == 0 && weights.block >= 16 && std::has_single_bit<uint64_t>(weights.block) &&
        count(weights.scales) == node.shape[2].constant_term() * divide_up(k, weights.block) &&
        is_made_from(graph, node, weights)) {
      return weights;
    }
  }
  return std::nullopt;
}

}  // namespace lw::ir
