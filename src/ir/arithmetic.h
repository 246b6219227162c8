// What the scalar operations mean, on arrays of Numbers. Constant folding and the host's kernels share it.
#pragma once

#include <cstddef>
#include <span>

#include "ir/op.h"

namespace lw::ir {

// `type` is that of the operands. `b` is unused by a unary operation. The result may be one of the operands.
void compute(Op op, DType type, const Number* a, const Number* b, std::span<Number> result);
Number compute(Op op, DType type, Number a, Number b = {0});

void convert(DType from, DType to, const Number* values, std::span<Number> result);

// `data` may be unaligned. An element whose mask is 0 is not read, and gives 0; `mask` may be null.
void load_elements(const void* data, DType stored, const Number* positions, const Number* mask,
                   std::span<Number> result);
Number load_element(const void* data, DType stored, int64_t position);

// With `saturate`, a finite value too large for a 16-bit float becomes the largest there is rather than infinity.
void store_elements(std::span<const Number> values, void* data, DType stored, int64_t first, bool saturate = false);

}  // namespace lw::ir
