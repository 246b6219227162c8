#pragma once

#include "cuda/driver_memory.h"
#include "cuda/kernel_graph.h"
#include "cuda/program.h"

namespace lw::cuda {

// A schedule's buffers in one arena, and its graphs there: one graph never overlaps itself.
struct Placement {
  std::byte* arena = nullptr;
  std::vector<void*> buffers;
  std::vector<DeviceMemory> separate;  // by buffer, when memory is checked

  // The thread that sets the first builds what follows. After the second, that belongs to the arena's borrower.
  std::atomic<bool> has_builder = false;
  std::atomic<bool> has_graphs = false;
  std::vector<std::shared_ptr<const void>> graph_permits;
  std::vector<std::optional<KernelGraph>> graphs;  // by segment
  std::vector<void*> buffers_in_graphs;

  // The steps as the body of a loop. These belong to the arena's borrower.
  std::shared_ptr<const void> loop_permit;
  std::optional<KernelGraph> loop;
};

// A program at one request's sizes, with a choice for each step. Safe from any thread.
class Schedule {
 public:
  Schedule(const Program& program, plan::Binding binding, std::vector<Launcher> launchers);

  const Program& program() const { return program_; }
  const plan::Binding& binding() const { return binding_; }
  size_t arena_bytes() const { return binding_.arena_bytes + workspace_bytes_; }

  // By step. Those of steps without elements launch nothing.
  const std::vector<Launcher>& launchers() const { return launchers_; }
  bool calls_library() const { return calls_library_; }

  // Whether kernels had better be pointed at a device tensor of this size than have it copied through this buffer.
  bool gains_in_place(plan::BufferId port, size_t bytes) const;

  std::unique_ptr<Placement> place(std::byte* arena) const;

  // The same, kept for as long as the schedule, or until the arena moves. Only its borrower may ask then.
  Placement& placement_in(const Arena& arena) const;

  // `buffers` are the placement's, but for inputs and outputs that are used in place.
  Launch launch_in(const Placement& placement, std::span<void* const> buffers, CUstream stream) const;

  // Launches the steps, through the placement's graphs if it has them.
  void run(Placement& placement, std::span<void* const> buffers, CUstream stream) const;

  // In place of `run`, for a stream that someone else is capturing and a placement without graphs.
  void add_to_capture(Placement& placement, std::span<void* const> buffers, CUstream stream) const;

  // Unless that has been tried. False if the reserve has no room for them. The arena need have no memory yet.
  bool build_graphs(Placement& placement, DriverMemory& memory) const;

 private:
  // Consecutive steps that launch something. Libraries have no way to add nodes, so their calls end a graph.
  struct Segment {
    std::vector<size_t> steps;
    bool is_graph = false;
  };

  struct Position {
    size_t segment = 0;
    size_t index = 0;

    auto operator<=>(const Position&) const = default;
  };

  void divide_workspace();
  void update_graphs(Placement& placement, const Launch& launch) const;

  const Program& program_;
  plan::Binding binding_;
  std::vector<Launcher> launchers_;
  std::vector<Segment> segments_;
  std::map<plan::BufferId, std::vector<Position>> nodes_at_ports_;  // the steps in graphs that name an input or output
  size_t port_uses_ = 0;                                            // in all
  bool calls_library_ = false;
  size_t workspace_bytes_ = 0;
  std::recursive_mutex* handle_mutex_ = nullptr;

  mutable std::mutex mutex_;  // guards placements_
  mutable std::map<const Arena*, std::unique_ptr<Placement>> placements_;
};

// As plan::throw_if_failed. Without a library, what is not finite comes from the request, and is no overflow.
void throw_if_failed(std::span<const ir::IndexCheck> checks, const Sizes& sizes, const plan::Status& status,
                     bool calls_library);

}  // namespace lw::cuda
