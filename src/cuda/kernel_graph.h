#pragma once

#include "cuda/resources.h"
#include "cuda/step.h"
#include "plan/concurrency.h"

namespace lw::cuda {

// A CUDA graph of generated kernels, built node by node. Unlike a capture, that puts no limit on other threads.
// It needs a Gpu::Scope, and serves one thread at a time.
class KernelGraph {
 public:
  // The kernel of kernels/next_round.cuh, with its arguments.
  struct NextRound {
    CUfunction function = nullptr;
    Grid grid;
    void* state = nullptr;
    unsigned blocks_for_each = 1;
  };

  // `edges` are between positions in `launchers`, none of which calls a library. With `next`, a launch runs them again
  // and again, for as long as that kernel says.
  KernelGraph(const Gpu& gpu, bool has_dependent_launch, std::span<const Launcher* const> launchers,
              std::span<const plan::Edge> edges, Launch launch, std::optional<NextRound> next = {});

  // Gives the kernels of the launcher at `position` other addresses, for the launches from now on.
  void update(size_t position, const Launcher& launcher, Launch launch);

  void launch(CUstream stream) const;

 private:
  CUgraphConditionalHandle add_while_node(const Gpu& gpu);
  void end_round(NextRound next, CUgraphConditionalHandle condition, std::span<const plan::Edge> edges);
  void add_edge(CUgraphNode from, CUgraphNode to, bool starts_early);

  Graph graph_;             // owns the nodes, which also name those of the instance
  CUgraph body_ = nullptr;  // the graph that has the kernels: that one, or its while node's
  std::vector<std::vector<CUgraphNode>> nodes_;
  ExecutableGraph instance_;
};

}  // namespace lw::cuda
