#pragma once

#include <map>
#include <mutex>
#include <string>

#include "codegen/source.h"
#include "cuda/driver.h"
#include "cuda/turnstile.h"

namespace lw::cuda {

// A GPU's primary context, and what all runtimes on it share. Like the CUDA runtime's, it lasts as long as the
// process: unloading code or destroying a library's handle would synchronise the device under its other users.
class Gpu {
 public:
  // Throws DeviceUnavailable.
  static Gpu& get(int ordinal);

  // Makes the context current, and keeps our calls from breaking a capture in another thread. It puts the caller's
  // settings back.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  // Compiles and loads the kernel, unless that has been done.
  CUfunction load_kernel(const std::string& source, const codegen::Target& for_target, size_t most_shared_bytes = 0);

  int ordinal = 0;
  CUdevice device = 0;
  CUcontext context = nullptr;
  std::string name;
  int multiprocessors = 0;
  size_t total_bytes = 0;
  codegen::Target target;

  Turnstile turnstile;
  std::mutex tuning;  // held by the one thread that is timing kernels

 private:
  explicit Gpu(int number);

  std::mutex kernels_mutex_;  // guards kernels_
  std::map<std::string, CUfunction> kernels_;
};

// The GPU's own target or, with LANEWAY_OLDEST_KERNELS, the paths that sm_75 takes.
codegen::Target chosen_target(const Gpu& gpu);

}  // namespace lw::cuda
