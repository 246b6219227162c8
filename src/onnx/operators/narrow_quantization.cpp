#include "onnx/operators/narrow_quantization.h"

#include <bit>
#include <cmath>

#include "base/rounding.h"
#include "ir/block_weights.h"

namespace lw::onnx {
namespace {

constexpr int kSignBit = 128;

struct Float8Format {
  int fraction_bits;
  int bias;
  double largest;
};

std::optional<Float8Format> float8_format(DType type) {
  switch (type) {
    case DType::Float8E4M3FN: return Float8Format{3, 7, 448};
    case DType::Float8E4M3FNUZ: return Float8Format{3, 8, 240};
    case DType::Float8E5M2: return Float8Format{2, 15, 57344};
    case DType::Float8E5M2FNUZ: return Float8Format{2, 16, 57344};
    default: return std::nullopt;
  }
}

int bits_of(DType type) {
  if (float8_format(type)) return 8;
  return type == DType::Int4 || type == DType::UInt4 ? 4 : 2;
}

// What makes a signed integer's code count from its lowest number.
int offset_of(DType type) { return type == DType::Int4 || type == DType::Int2 ? 1 << (bits_of(type) - 1) : 0; }

Scalar decode_float8(Scalar byte, DType type, const Float8Format& format) {
  const Scalar code = cast(byte, DType::UInt32);
  const Scalar magnitude = apply(Op::And, code, kSignBit - 1);
  const Scalar exponent = apply(Op::Max, apply(Op::ShiftRight, magnitude, format.fraction_bits), 1) - 1;
  const Scalar steps = magnitude - exponent * (1 << format.fraction_bits);
  const Scalar power = cast(apply(Op::ShiftLeft, constant_like(code, 1), exponent), DType::Float32);
  Scalar number = cast(steps, DType::Float32) * (power * std::ldexp(1, 1 - format.bias - format.fraction_bits));
  const Scalar nan = constant_like(number, NAN);
  if (type == DType::Float8E5M2) {
    constexpr int kInfinity = 0x7C;
    number = select(apply(Op::Equal, magnitude, kInfinity), constant_like(number, INFINITY), number);
    number = select(apply(Op::Less, kInfinity, magnitude), nan, number);
  } else {
    number = select(apply(Op::Equal, code, kSignBit), nan, number);
  }
  return select(apply(Op::Less, code, kSignBit), number, -number);
}

Scalar decode(Scalar code, DType type) {
  if (type == DType::Float8E4M3FN) return apply(Op::FromFloat8, code);
  if (const std::optional<Float8Format> format = float8_format(type)) return decode_float8(code, type, *format);
  return cast(apply(Op::Xor, code, offset_of(type)), DType::Float32) - offset_of(type);
}

// To the nearest, with ties to even.
Scalar round_to_float8(Scalar x, DType type, const Float8Format& format, bool saturates) {
  if (saturates) x = apply(Op::Min, apply(Op::Max, x, -format.largest), format.largest);
  const Scalar magnitude = apply(Op::Abs, x);
  // A search by halves for the power of two below it.
  Scalar power = constant_like(x, std::ldexp(1, 1 - format.bias));
  for (int exponents = 1 << (6 - format.fraction_bits); exponents > 0; exponents /= 2) {
    const Scalar higher = power * std::ldexp(1, exponents);
    power = select(apply(Op::Less, magnitude, higher), power, higher);
  }
  const Scalar step = power * std::ldexp(1, -format.fraction_bits);
  const Scalar rounded = apply(Op::Round, x / step) * step;
  if (saturates) return rounded;
  const Scalar too_large = type == DType::Float8E5M2 ? x * INFINITY : constant_like(x, NAN);
  return select(apply(Op::Less, format.largest, apply(Op::Abs, rounded)), too_large, rounded);
}

Scalar load_narrow_code(const Builder& b, MapBuilder& m, const NarrowValue& packed, const Dims& index) {
  if (bits_of(packed.dtype) == 8 && b.shape(packed.value) == packed.shape) return m.load(packed.value, index);
  return ir::load_code(b, m, packed.value, flatten_index(index, packed.shape), bits_of(packed.dtype));
}

}  // namespace

Value unpacked_codes(Builder& b, const NarrowValue& packed) {
  if (!packed.is_packed) fail(ErrorKind::Unsupported, "a zero point of {} must be a constant", name_of(packed.dtype));
  return b.map(packed.shape, [&](MapBuilder& m, const Dims& index) { return load_narrow_code(b, m, packed, index); });
}

NarrowValue quantize_narrow(Builder& b, Value x, Value scale, Value zero, DType dtype, bool saturates) {
  // Tensor cores take these, so they are kept as codes.
  if (dtype == DType::Float8E4M3FN && saturates) {
    const Value codes = ir::elementwise(b, {x, scale}, [](Scalars in) {
      return apply(Op::ToFloat8, cast(in[0], DType::Float32) / cast(in[1], DType::Float32));
    });
    return {dtype, b.shape(x), codes, true};
  }
  const Value numbers = ir::elementwise(b, {x, scale, zero}, [&](Scalars in) {
    const Scalar steps = cast(in[0], DType::Float32) / cast(in[1], DType::Float32);
    if (const std::optional<Float8Format> format = float8_format(dtype))
      return round_to_float8(steps, dtype, *format, saturates);
    const Scalar shifted = apply(Op::Round, steps) + decode(in[2], dtype);
    return apply(Op::Min, apply(Op::Max, shifted, -offset_of(dtype)), (1 << bits_of(dtype)) - 1 - offset_of(dtype));
  });
  return {dtype, b.shape(x), numbers};
}

// One map, so that a gather widens only the rows that it reads.
Value dequantize_narrow(Builder& b, const NarrowValue& x, Value scale, Value zero, DType dtype) {
  return b.map(x.shape, [&](MapBuilder& m, const Dims& index) {
    Scalar steps = x.is_packed ? decode(load_narrow_code(b, m, x, index), x.dtype) : m.load(x.value, index);
    if (!float8_format(x.dtype)) steps = steps - decode(m.load(zero, index), x.dtype);
    return cast(steps * cast(m.load(scale, index), DType::Float32), dtype);
  });
}

std::optional<Value> as_block_weights(Builder& b, const NarrowValue& x, Value scale, std::optional<Value> zero,
                                      int axis, int64_t block) {
  constexpr int64_t kLeastBlock = 16;
  if (!x.is_packed || float8_format(x.dtype) || x.shape.size() != 2 || b.rank(scale) != 2 ||
      ir::product(b.shape(scale)) == 1 || block < kLeastBlock || !std::has_single_bit<uint64_t>(block) ||
      !b.known_tensor(scale))
    return std::nullopt;
  const int64_t k = x.shape[axis].constant_term();
  const int64_t n = x.shape[1 - axis].constant_term();
  const int64_t blocks = divide_up(k, block);
  if (k == 0 || n == 0 || block > k || n > ir::kLargestCount / (blocks * block)) return std::nullopt;
  const auto oriented = [&](const Expr& row, const Expr& column) {
    return axis == 1 ? Dims{row, column} : Dims{column, row};
  };
  const int bits = bits_of(x.dtype);
  const int offset = offset_of(x.dtype);

  const Value codes = b.map({n, blocks * block * bits / 8}, [&](MapBuilder& m, const Dims& i) {
    Scalar byte = m.constant(0, DType::UInt8);
    for (int place = 0; place < 8 / bits; ++place) {
      const Scalar code = load_narrow_code(b, m, x, oriented(i[0], min(i[1] * (8 / bits) + place, k - 1)));
      byte = apply(Op::Or, byte, apply(Op::ShiftLeft, apply(Op::Xor, code, offset), place * bits));
    }
    return byte;
  });
  // The GEMM reads these from memory, and a load would look through a plain transpose.
  const auto stored_by_rows = [&](Value parameter, Op own_inverse, int flipped_bits) {
    const auto flipped = [&](MapBuilder& m, const Dims& i) {
      const Scalar element = m.load(parameter, oriented(i[0], i[1]));
      return apply(own_inverse, flipped_bits == 0 ? element : apply(Op::Xor, element, flipped_bits));
    };
    return ir::unary(b, own_inverse, b.map({n, blocks}, flipped));
  };
  ir::BlockWeights weights{bits, block, codes, stored_by_rows(scale, Op::Neg, 0)};
  if (zero) {
    weights.zeros = stored_by_rows(*zero, Op::Not, offset);
  } else if (offset == 0) {
    const Tensor nothing = Tensor::allocate(DType::UInt8, {n, blocks});
    std::memset(nothing.data, 0, nothing.bytes());
    weights.zeros = b.constant(nothing);
  }
  const Value rows = ir::reshape(b, dequantized(b, weights, n, k), {n, k});
  return axis == 1 ? rows : ir::transpose(b, rows, {1, 0});
}

}  // namespace lw::onnx
