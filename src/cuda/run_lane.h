// Moving a batch's tensors into an arena and out of it.
#pragma once

#include "cuda/lane_timer.h"
#include "cuda/pinned_pool.h"
#include "cuda/schedule.h"
#include "device/device.h"

namespace lw::cuda {

// Where a tensor lies. Memory that another context has pinned counts as pageable. Throws WrongContext for device
// memory of another context or GPU; `role` and `name` say which tensor it is.
Memory locate(const Gpu& gpu, const Tensor& tensor, std::string_view role, std::string_view name);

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
  void run(const plan::Plan& plan, const Schedule& schedule, const Placement& placement, const Batch& batch,
           std::span<const Tensor> tables = {});

 private:
  struct Transfer {
    std::byte* outside = nullptr;  // the caller's memory
    std::byte* inside = nullptr;   // the arena's
    size_t bytes = 0;
    bool is_pageable = true;
    std::byte* staged = nullptr;
    bool joins_previous = false;  // one copy serves both
  };

  void list_transfers(const plan::Plan& plan, const plan::Binding& binding, std::byte* arena, const Batch& batch,
                      std::span<const Tensor> tables, plan::Status& status);
  PinnedPool::Block stage();
  void upload(CUstream stream);
  void download(CUstream stream);

  Gpu& gpu_;
  Stream stream_;
  Stream urgent_stream_;  // made when it is first needed
  std::shared_ptr<Arena> arena_;
  std::shared_ptr<PinnedPool> pinned_;
  std::vector<Transfer> uploads_;  // both are in the arena's order
  std::vector<Transfer> downloads_;
  LaneTimer timer_{gpu_};
};

}  // namespace lw::cuda
