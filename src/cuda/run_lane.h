// Moving a request's tensors into an arena and out of it.
#pragma once

#include "cuda/schedule.h"
#include "device/device.h"

namespace lw::cuda {

// Where a tensor lies. Memory that another context has pinned counts as pageable. Throws WrongContext for device
// memory of another context or GPU; `role` and `name` say which tensor it is.
Memory locate(const Gpu& gpu, const Tensor& tensor, std::string_view role, const std::string& name);

// Runs requests on its own stream, staging pageable tensors through its pinned memory.
class RunLane final : public Lane {
 public:
  RunLane(Gpu& gpu, Stream stream);

  const std::shared_ptr<Arena>& arena() const { return arena_; }

  // Every output of the request has been allocated.
  void run(const plan::Plan& plan, const Schedule& schedule, const Placement& placement, const Request& request);

 private:
  struct Transfer {
    std::byte* outside = nullptr;  // the caller's memory
    std::byte* inside = nullptr;   // the arena's
    size_t bytes = 0;
    bool is_pageable = true;
    std::byte* staged = nullptr;
  };

  void stage();
  void upload();
  void download();

  Gpu& gpu_;
  Stream stream_;
  std::shared_ptr<Arena> arena_;
  std::vector<PinnedMemory> staging_;  // the last is in use; freeing an outgrown one would synchronise the device
  size_t staging_bytes_ = 0;
  std::vector<Transfer> uploads_;
  std::vector<Transfer> downloads_;
};

}  // namespace lw::cuda
