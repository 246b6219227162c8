#pragma once

#include "cuda/lane_timer.h"
#include "cuda/transfers.h"

namespace lw::cuda {

// Where a tensor lies. Memory that another context has pinned counts as pageable. Throws WrongContext for device
// memory of another context or GPU; `role` and `name` say which tensor it is.
Memory locate(const Gpu& gpu, const Tensor& tensor, std::string_view role, std::string_view name);

// Batches that share the GPU end together, and then copy at the same time while it is idle. Those of a model whose
// copies take long therefore compute in turns: the first ends early, and its copies overlap the other's kernels.
struct ComputeTurns {
  std::mutex mutex;  // held from the wait for the event until it is recorded anew
  Event latest;
};

// Runs batches on its own stream, staging pageable tensors through pinned memory while the pool has any.
class RunLane final : public Lane {
 public:
  RunLane(Gpu& gpu, Stream stream, std::shared_ptr<Arena> arena, std::shared_ptr<PinnedPool> pinned)
      : gpu_(gpu), stream_(std::move(stream)), arena_(std::move(arena)), pinned_(std::move(pinned)) {}

  size_t bytes() const override { return arena_->bytes(); }
  bool try_grow(size_t bytes) override { return arena_->try_grow(bytes); }
  void trim() override { arena_->trim(); }

  const std::shared_ptr<Arena>& arena() const { return arena_; }

  // Every request has all its outputs.
  void run(const Schedule& schedule, Placement& placement, const Batch& batch, ComputeTurns* turns = nullptr);

 private:
  void compute_in_turn(const Schedule& schedule, Placement& placement, CUstream stream, ComputeTurns& turns) const;

  Gpu& gpu_;
  Stream stream_;
  Stream urgent_stream_;  // made when it is first needed
  std::shared_ptr<Arena> arena_;
  std::shared_ptr<PinnedPool> pinned_;
  Transfers transfers_;
  LaneTimer timer_{gpu_};
};

}  // namespace lw::cuda
