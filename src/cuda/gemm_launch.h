// The grids and parameters of the GEMM kernels at fixed sizes.
#pragma once

#include "codegen/gemm_source.h"
#include "cuda/operands.h"
#include "cuda/step.h"

namespace lw::cuda {

// How blocks work together: tiled ones split K, and persistent ones pair up to share their right operand. Of
// streaming ones, so many share a multiprocessor.
struct GemmChoice {
  const codegen::GemmConfig& config;
  int64_t blocks = 1;

  std::string name() const { return text("{}/{}", config.name(), blocks); }
};

int64_t count_tiles(const BoundGemm& p, const codegen::GemmConfig& config);
int64_t count_steps(const BoundGemm& p, const codegen::GemmConfig& config);

// Whether a persistent kernel can compute it.
bool suits_tma(const BoundGemm& p, const codegen::GemmConfig& config);

// A persistent kernel's time, roughly, in a multiprocessor's cycles.
double estimate_cycles(const BoundGemm& p, const GemmChoice& choice, int multiprocessors);

Launcher launch_gemm(const Environment& environment, const BoundGemm& p, const GemmChoice& choice,
                     const SharedForm& form, const Sizes& sizes);

}  // namespace lw::cuda
