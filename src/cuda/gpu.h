#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/writer_first_mutex.h"
#include "codegen/source.h"
#include "cuda/driver.h"

namespace lw::cuda {

using Kernel = std::shared_ptr<CUfunc_st>;

// A GPU's primary context, and what all runtimes on it share. Like the CUDA runtime's, it lasts as long as the
// process: destroying a library's handle would synchronise the device under its other users.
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

  // Marks an allocation or a release of ours, so that it is not taken for the driver's. Set `bytes` once it is made.
  class OwnChange {
   public:
    explicit OwnChange(const Gpu& gpu) noexcept;
    OwnChange(const OwnChange&) = delete;
    OwnChange& operator=(const OwnChange&) = delete;
    ~OwnChange();

    int64_t bytes = 0;

   private:
    const Gpu& gpu_;
  };

  // Waits for all streams.
  void synchronise() const;

  // By the driver's figure.
  size_t free_bytes() const;

  // The memory in use that is not of our own allocating. Nothing if an allocation got in the way of reading it.
  std::optional<int64_t> unexplained_bytes() const;

  // Compiles and loads the kernel, unless that has been done. It stays loaded at least while it is held.
  Kernel load_kernel(const std::string& source, const codegen::Target& for_target, size_t most_shared_bytes = 0);

  // Those of kernels/copy.cuh and kernels/next_round.cuh. Each is loaded on the first call.
  CUfunction copy_kernel() { return kept(copy_kernel_, codegen::kCopySource); }
  CUfunction next_round_kernel() { return kept(next_round_kernel_, codegen::kNextRoundSource); }

  int ordinal = 0;
  CUdevice device = 0;
  CUcontext context = nullptr;
  std::string name;
  int multiprocessors = 0;
  size_t total_bytes = 0;
  bool maps_memory = true;  // or else has only plain allocations
  codegen::Target target;

  WriterFirstMutex timing;  // shared by runs, and held alone while a kernel is timed
  std::mutex tuning;        // held by the one thread that is timing kernels

 private:
  struct KeptKernel {
    Kernel owner;
    std::atomic<CUfunction> function = nullptr;
  };

  explicit Gpu(int number);
  CUfunction kept(KeptKernel& kernel, const char* source);

  mutable std::atomic<int64_t> own_bytes_ = 0;
  mutable std::atomic<uint64_t> changes_begun_ = 0;
  mutable std::atomic<uint64_t> changes_ended_ = 0;

  std::mutex kernels_mutex_;  // guards what follows
  std::map<std::string, Kernel> kernels_;
  size_t kernels_in_use_ = 0;  // when they were last counted
  KeptKernel copy_kernel_;
  KeptKernel next_round_kernel_;
};

uint64_t kernels_loaded_by_this_thread();

// The GPU's own target or, with LANEWAY_OLDEST_KERNELS, the kernels and tiles of sm_75 or of the architecture that it
// names.
codegen::Target chosen_target(const Gpu& gpu);

}  // namespace lw::cuda
