// Weights of 2, 4 or 8 bits with a scale for each block, as ONNX Runtime's tools quantise language models.
#include <bit>

#include "base/rounding.h"
#include "ir/block_weights.h"
#include "onnx/operators/narrow_quantization.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

int64_t read_bits(Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::Unsupported, "bits = {} is not supported, only 2, 4 and 8", bits);
  return bits;
}

int64_t check_block_size(int64_t size) {
  if (check_positive("block_size", size) < 16 || !std::has_single_bit<uint64_t>(size))
    fail(ErrorKind::InvalidModel, "block_size is {}; expected a power of two from 16 on", size);
  return size;
}

Value packed_input(Builder& b, Call& call, size_t position) {
  const Value x = call.input(position);
  if (b.dtype(x) != DType::UInt8) fail(ErrorKind::InvalidModel, "input {} must be uint8", position);
  return x;
}

// In `shape`, from bytes in which each row of the last axis starts a new one.
Value unpacked_zeros(Builder& b, Value packed, const Dims& shape, int64_t bits) {
  const Dims padded = with(shape, std::ssize(shape) - 1, ceil_div(shape.back(), 8 / bits) * (8 / bits));
  require_equal(b, "the number of zero points", ir::product(b.shape(packed)) * (8 / bits), ir::product(padded));
  return b.map(shape,
               [&](MapBuilder& m, const Dims& i) { return load_code(b, m, packed, flatten_index(i, padded), bits); });
}

Value lower_matmul_n_bits(Builder& b, Call& call) {
  enum Input : uint8_t { kX, kCodes, kScales, kZeros, kGroups, kBias };
  if (call.flag("weight_prepacked")) fail(ErrorKind::Unsupported, "prepacked weights are not supported");
  call.ignore("accuracy_level");  // it only allows less precision
  const int64_t n = check_positive("N", call.integer("N"));
  const int64_t k = check_positive("K", call.integer("K"));
  ir::BlockWeights weights{read_bits(call), check_block_size(call.integer("block_size")), packed_input(b, call, kCodes),
                           call.input(kScales)};
  const int64_t blocks = divide_up(k, weights.block);
  if (n > ir::kLargestCount / (blocks * weights.block)) fail(ErrorKind::Unsupported, "it has too many weights");
  const auto count = [&](Value x) { return ir::product(b.shape(x)); };
  require_equal(b, "the number of weights", count(weights.codes) * (8 / weights.bits), n * blocks * weights.block);
  require_equal(b, "the number of scales", count(weights.scales), n * blocks);
  if (call.has_input(kZeros)) {
    const Value zeros = call.input(kZeros);
    weights.zeros =
        is_float(b.dtype(zeros)) ? zeros : unpacked_zeros(b, packed_input(b, call, kZeros), {n, blocks}, weights.bits);
    require_equal(b, "the number of zero points", count(*weights.zeros), n * blocks);
  }

  const Value x = call.input(kX);
  const Dims shape = shape_of_rank(b, x, "the input", 1);
  if (!is_float(b.dtype(x)) || b.dtype(x) == DType::Float64 || b.dtype(x) != b.dtype(weights.scales))
    fail(ErrorKind::InvalidModel, "cannot multiply {} by {}", name_of(b.dtype(x)), name_of(b.dtype(weights.scales)));
  require_equal(b, "the input's last size", shape.back(), k);
  const Expr rows = ir::product(part(shape, 0, shape.size() - 1));
  const Value sums = b.add(ir::MatMul{}, {ir::reshape(b, x, {1, 1, rows, k}), dequantized(b, weights, n, k)},
                           b.dtype(x), {1, 1, rows, n});
  const Value y = ir::reshape(b, sums, with(shape, b.rank(x) - 1, n));
  return call.has_input(kBias) ? ir::binary(b, Op::Add, y, stretch(b, call.input(kBias), {n}, "the bias")) : y;
}

// Of a table whose type is int4 or uint4, and whose zero points are 0 unless they are given.
Value gather_narrow_blocks(Builder& b, Call& call, const NarrowValue& codes) {
  const auto zeros = call.narrow_inputs.find(3);
  const bool has_zeros = zeros != call.narrow_inputs.end();
  if ((codes.dtype != DType::Int4 && codes.dtype != DType::UInt4) || read_bits(call) != 4 || call.has_input(3) ||
      (has_zeros && zeros->second.dtype != codes.dtype))
    fail(ErrorKind::InvalidModel, "the data and its zero points must both be int4, uint4 or uint8");
  const auto rank = static_cast<int>(codes.shape.size());
  const int axis = to_axis(call.integer("quantize_axis", 1), rank);
  const int64_t block = check_block_size(call.integer("block_size", 128));
  const Value scales = by_blocks(b, call.input(2), codes.shape, axis, block);
  const Value zero = has_zeros ? by_blocks(b, unpacked_codes(b, zeros->second), codes.shape, axis, block)
                               : ir::fill(b, codes.shape, 0, DType::UInt8);
  return gather(b, dequantize_narrow(b, codes, scales, zero, b.dtype(scales)), call.input(1),
                to_axis(call.integer("gather_axis", 0), rank), call.input_name(1));
}

Value lower_gather_block_quantized(Builder& b, Call& call) {
  if (call.narrow_inputs.contains(0)) return gather_narrow_blocks(b, call, call.narrow_inputs.at(0));
  if (!call.narrow_inputs.empty()) fail(ErrorKind::InvalidModel, "the zero points must have the data's type");
  const Value codes = packed_input(b, call, 0);
  const Value scales = call.input(2);
  const int64_t bits = read_bits(call);
  const int64_t block = check_block_size(call.integer("block_size", 128));
  const int last = static_cast<int>(shape_of_rank(b, codes, "the data", 2).size()) - 1;
  if (to_axis(call.integer("gather_axis", 0), last + 1) != 0 ||
      to_axis(call.integer("quantize_axis", 1), last + 1) != last)
    fail(ErrorKind::Unsupported, "only gathering along the first axis, with blocks along the last, is supported");
  const Dims shape = with(b.shape(codes), last, b.shape(codes)[last] * (8 / bits));
  const Dims blocks = with(shape, last, ceil_div(shape[last], block));
  const Dims given = shape_of_rank(b, scales, "the scales", last + 1, last + 1);
  for (int axis = 0; axis <= last; ++axis) require_equal(b, "a size of the scales", given[axis], blocks[axis]);
  const std::optional<Value> zeros =
      call.has_input(3) ? std::optional(unpacked_zeros(b, packed_input(b, call, 3), blocks, bits)) : std::nullopt;

  // Only the rows that are gathered are ever computed.
  const Value table = b.map(shape, [&](MapBuilder& m, const Dims& i) {
    const Dims own = with(i, last, floor_div(i[last], block));
    const Scalar code = cast(load_code(b, m, codes, flatten_index(i, shape), bits), DType::Float32);
    const Scalar zero = zeros ? cast(m.load(*zeros, own), DType::Float32) : constant_like(code, 1 << (bits - 1));
    return cast((code - zero) * cast(m.load(scales, own), DType::Float32), b.dtype(scales));
  });
  return gather(b, table, call.input(1), 0, call.input_name(1));
}

constexpr Operator kBlockQuantizationOperators[] = {
    {"GatherBlockQuantized", lower_gather_block_quantized, kMicrosoft},
    {"MatMulNBits", lower_matmul_n_bits, kMicrosoft},
};

}  // namespace

Family block_quantization_operators() { return kBlockQuantizationOperators; }

}  // namespace lw::onnx
