// `struct Fused`: the pointwise work inside a GEMM or attention kernel. Its `load(args, row, run)` does what can be
// done before the products are there.
#pragma once

#include "codegen/source.h"

namespace lw::codegen {

// An instance serves `width` neighbouring sums, from column width * run. `finish(args, watch, row, run, sums)` stores
// their results, under the thread's `Fused::Watch`. `share_columns(other)` takes what is the same in every row from an
// instance of the same run, so that its own copy needs no registers.
Source generate_epilogue(const plan::Plan& plan, const plan::Gemm& gemm, int width, int sampled_blocks = 4);

// An instance serves one key. `of<is known to be unmasked>(args, watch, row, key, product)` gives its score. kScale is
// plan::Attention::scale, or 0. With kHasKeyTerm, `key_state(args)` tells what the mask does to the key.
Source generate_score(const plan::Plan& plan, const plan::Attention& attention);

}  // namespace lw::codegen
