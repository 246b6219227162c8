#pragma once

#include "cuda/program.h"

namespace lw::cuda {

// A schedule's buffers in one arena.
struct Placement {
  std::byte* arena = nullptr;
  std::vector<void*> buffers;
  std::vector<DeviceMemory> separate;  // by buffer, when memory is checked

  // One graph never overlaps itself, so each placement has its own. It is set once, by whichever thread captured it.
  std::atomic<CUgraphExec> graph = nullptr;
  std::shared_ptr<const void> graph_permit;
  ExecutableGraph graph_owner;
  std::atomic<bool> capture_requested = false;
};

// A program at one request's sizes, with a choice for each step. Safe from any thread.
class Schedule {
 public:
  Schedule(const Program& program, plan::Binding binding, std::vector<Launcher> launchers);

  const plan::Binding& binding() const { return binding_; }
  size_t arena_bytes() const { return binding_.arena_bytes + workspace_bytes_; }

  // By step. Those of steps without elements launch nothing, and do not count.
  const std::vector<Launcher>& launchers() const { return launchers_; }
  size_t launches() const { return launches_; }
  bool calls_library() const { return calls_library_; }

  std::unique_ptr<Placement> place(std::byte* arena) const;

  // The same, kept for as long as the schedule.
  Placement& placement_in(const Arena& arena) const;

  Launch launch_in(const Placement& placement, CUstream stream) const;

  // Replays the placement's graph, or launches the steps if it has none.
  void run(const Placement& placement, CUstream stream) const;

  // In place of `run`, for a stream that someone else is capturing.
  void add_to_capture(const Placement& placement, CUstream stream) const;

  // False if another thread broke the capture, which cudaDeviceSynchronize does. The graph keeps `permit`.
  bool capture(Placement& placement, std::shared_ptr<const void> permit) const;

 private:
  void issue(const Placement& placement, CUstream stream) const;
  Graph record(const Placement& placement, CUstream idle_stream) const;

  const Program& program_;
  plan::Binding binding_;
  std::vector<Launcher> launchers_;
  size_t launches_ = 0;
  bool calls_library_ = false;
  size_t workspace_bytes_ = 0;
  std::recursive_mutex* handle_mutex_ = nullptr;

  mutable std::mutex mutex_;  // guards placements_
  mutable std::map<const std::byte*, std::unique_ptr<Placement>> placements_;
};

// As plan::throw_if_failed. Without a library, what is not finite comes from the request, and is no overflow.
void throw_if_failed(std::span<const ir::IndexCheck> checks, const Sizes& sizes, const plan::Status& status,
                     bool calls_library);

}  // namespace lw::cuda
