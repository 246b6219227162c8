#pragma once

#include "codegen/kernels/parameters.cuh"
#include "cuda/resources.h"

namespace lw::cuda {

// Copies between device memory and other memory, in any order. Each call to the driver takes microseconds, so small
// copies share one kernel. It needs a Gpu::Scope.
class Copier {
 public:
  Copier(Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  // `memory` is where the other end lies. Without `from`, it writes zeros.
  void upload(std::byte* to, const std::byte* from, size_t bytes, Memory memory);
  void download(std::byte* to, const std::byte* from, size_t bytes, Memory memory);

  // After this, all the copies are on the stream.
  void flush();

 private:
  void add(std::byte* to, const std::byte* from, size_t bytes);

  Gpu& gpu_;
  CUstream stream_;
  kernels::CopyList list_{};
  unsigned count_ = 0;
};

}  // namespace lw::cuda
