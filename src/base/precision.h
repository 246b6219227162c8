#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace lw {

enum class Precision : uint8_t {
  Default,  // the model's types, with TF32 allowed in matmul, convolution and attention
  Fp32,     // the model's types, without TF32
  Fp16,     // float32 operands of matmul, convolution and attention are stored in 16 bits
  Bf16,
};

// How the operands of a matmul, convolution or attention of `type` are stored.
constexpr DType gemm_type(DType type, Precision precision) {
  if (type != DType::Float32) return type;
  if (precision == Precision::Fp16) return DType::Float16;
  return precision == Precision::Bf16 ? DType::BFloat16 : type;
}

}  // namespace lw
