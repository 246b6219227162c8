#pragma once

#include <cstdint>

namespace lw {

enum class Precision : uint8_t {
  Default,  // the model's types, with TF32 allowed in matmul, convolution and attention
  Fp32,     // the model's types, without TF32
  Fp16,     // float32 operands of matmul, convolution and attention are stored in 16 bits
  Bf16,
};

}  // namespace lw
