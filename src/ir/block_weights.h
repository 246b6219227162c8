// Weights of a few bits, with a scale for each block along K. To passes they are a map, and a GEMM widens them itself.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace lw::ir {

// Weight k of row n is (code - zero) * scale. The tensors are read in row-major order, whatever their shapes.
struct BlockWeights {
  int64_t bits = 0;            // 2, 4 or 8
  int64_t block = 0;           // a power of two from 16 on
  Value codes = 0;             // uint8, low bits first; each row is whole blocks
  Value scales = 0;            // for each row and block, of the weights' type
  std::optional<Value> zeros;  // likewise, or uint8. Without them, half of the codes' range

  std::vector<Value> operands() const;
};

// The code at `position` among those that the bytes of `packed` hold, as uint8.
Scalar load_code(const Builder& b, MapBuilder& m, Value packed, const Expr& position, int64_t bits);

// As a matmul's right operand: [1, 1, n, k].
Value dequantized(Builder& b, const BlockWeights& weights, int64_t n, int64_t k);

// Of a matmul whose right operand is still as `dequantized` made it, from constants, and in whole runs of eight.
std::optional<BlockWeights> block_weights_of(const Graph& graph, const Node& matmul,
                                             const std::vector<bool>& is_constant);

}  // namespace lw::ir
