// The little that bench asks of the CUDA driver itself.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cuda/driver.h"

namespace lw::cli {

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  std::optional<std::string> driver;  // "580.65.06"
  std::string cuda;                   // the newest that the driver supports: "13.0"
  double bytes_per_second = 0;
  double flops_per_second = 0;  // for float32 operands, rounded where the card can; twice that for 16 bits
};

// Creates no context. Throws DeviceUnavailable where there is no such GPU.
GpuInfo describe_gpu(int ordinal);

// A GPU's primary context, in a process that ends without releasing anything.
class Gpu {
 public:
  explicit Gpu(int ordinal);

  int ordinal() const { return ordinal_; }

  // For the rest of the calling thread's life.
  void make_current() const;

  // On the whole card, by all processes.
  size_t used_bytes() const;

  CUstream create_stream() const;
  void* allocate(size_t bytes) const;
  void* allocate_pinned(size_t bytes) const;

 private:
  template <typename Call>
  void in_context(const char* action, const Call& call) const;

  int ordinal_;
  CUcontext context_ = nullptr;
};

}  // namespace lw::cli
