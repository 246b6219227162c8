// cuBLASLt and cuDNN as candidates for the tuner. Each is loaded when it is first asked for.
#pragma once

#include "cuda/operands.h"
#include "cuda/step.h"

namespace lw::cuda {

// The residual and the bias have the output's type, which is the operands' or float32.
struct LibraryGemm {
  BoundGemm gemm;
  bool allows_tf32 = false;
  plan::BufferId output = 0;
  DType output_type = DType::Float32;
  const void* bias = nullptr;
  std::optional<plan::BufferId> residual;
  bool relu = false;
};

constexpr size_t kMostWorkspaceBytes = size_t{32} << 20U;

// These throw DeviceUnavailable where the library is missing.
std::vector<Candidate> cublas_candidates(const Gpu& gpu, const LibraryGemm& problem);
std::vector<Candidate> cudnn_candidates(const Gpu& gpu, const LibraryGemm& problem);

// For scores that are the products times `scale`.
std::vector<Candidate> cudnn_candidates(const Gpu& gpu, const BoundAttention& problem, float scale);

// The generated kernels serve every shape, so a library that is missing or refuses one costs only speed.
std::vector<Candidate> unless_missing(std::string_view library, const std::function<std::vector<Candidate>()>& find);

// Whether a candidate's name is one of theirs.
inline bool is_library_candidate(std::string_view name) { return name.starts_with("cu"); }

}  // namespace lw::cuda
