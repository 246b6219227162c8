// Graphs, kernels and the libraries' handles take device memory that no allocator of ours sees. The budget holds a
// reserve for them; this keeps them inside it.
#pragma once

#include "cuda/gpu.h"
#include "device/budget.h"

namespace lw::cuda {

// Safe from any thread.
class DriverMemory : public std::enable_shared_from_this<DriverMemory> {
 public:
  DriverMemory(const Gpu& gpu, std::shared_ptr<Budget> budget) : gpu_(gpu), budget_(std::move(budget)) {}

  // Counts what the driver's figure grows by while it lives, beyond our own allocations. Needs a Gpu::Scope.
  class Watch {
   public:
    explicit Watch(DriverMemory& memory);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    DriverMemory& memory_;
  };

  // The right to one graph of this many launches, for as long as it is held. Null if the reserve has no room.
  std::shared_ptr<const void> permit_graph(size_t launches);

  // False once the driver's figure has come close to the reserve.
  bool has_room_for_code() const;

  size_t used_bytes() const;
  size_t graphs() const;

 private:
  bool is_full() const;  // needs `mutex_`

  const Gpu& gpu_;
  const std::shared_ptr<Budget> budget_;

  mutable std::mutex mutex_;  // guards what follows
  int watches_ = 0;
  std::optional<int64_t> latest_;  // reading, by the watches that overlap now
  int64_t used_ = 0;
  size_t graphs_ = 0;
  size_t graph_bytes_ = 0;       // by estimate
  size_t most_graph_bytes_ = 0;  // that there have been; the driver reuses their memory
  bool has_warned_ = false;
};

}  // namespace lw::cuda
