#pragma once

#include <string>

// The memory that this process holds, and what the GPU has lost since the meter was made.
class MemoryMeter {
 public:
  // `device` is as Runtime::device gives it.
  explicit MemoryMeter(const std::string& device);

  std::string describe() const;

 private:
  struct CUctx_st* context_ = nullptr;
  double free_gpu_mib_at_start_ = 0;
};
