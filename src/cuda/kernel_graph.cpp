#include "cuda/kernel_graph.h"

#include <algorithm>

namespace lw::cuda {
namespace {

constexpr const char* kBuildAGraph = "build a graph";

CUDA_KERNEL_NODE_PARAMS node_parameters(CUfunction function, const Grid& grid, void** arguments) {
  return {.func = function,
          .gridDimX = static_cast<unsigned>(grid.blocks),
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(grid.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(grid.shared_bytes),
          .kernelParams = arguments};
}

}  // namespace

KernelGraph::KernelGraph(const Gpu& gpu, bool has_dependent_launch, std::span<const Launcher* const> launchers,
                         std::span<const plan::Edge> edges, Launch launch, std::optional<NextRound> next) {
  const Driver& api = driver();
  CUgraph graph = nullptr;
  check(api.cuGraphCreate(&graph, 0), kBuildAGraph);
  graph_ = {graph, {&gpu}};
  body_ = graph;
  const CUgraphConditionalHandle condition = next ? add_while_node(gpu) : 0;

  launch.record = [&](CUfunction function, const Grid& grid, void** arguments) {
    const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(function, grid, arguments);
    CUgraphNode node = nullptr;
    check(api.cuGraphAddKernelNode(&node, body_, nullptr, 0, &parameters), kBuildAGraph);
    if (grid.cluster > 1) {
      CUkernelNodeAttrValue value{};
      value.clusterDim = {grid.cluster, 1, 1};
      check(api.cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value), kBuildAGraph);
    }
    if (grid.is_cooperative) {
      CUkernelNodeAttrValue value{};
      value.cooperative = 1;
      check(api.cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value), kBuildAGraph);
    }
    if (!nodes_.back().empty()) add_edge(nodes_.back().back(), node, has_dependent_launch && !grid.is_cooperative);
    nodes_.back().push_back(node);
  };
  for (const Launcher* launcher : launchers) {
    nodes_.emplace_back();
    launcher->launch(launch);
  }
  for (const plan::Edge& edge : edges)
    add_edge(nodes_[edge.from].back(), nodes_[edge.to].front(), has_dependent_launch && !edge.joins_branches);
  if (next) end_round(*next, condition, edges);

  CUgraphExec instance = nullptr;
  check(api.cuGraphInstantiateWithFlags(&instance, graph, 0), kBuildAGraph);
  instance_ = {instance, {&gpu}};
}

CUgraphConditionalHandle KernelGraph::add_while_node(const Gpu& gpu) {
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  CUDA_CONDITIONAL_NODE_PARAMS& loop = parameters.conditional;  // NOLINT(cppcoreguidelines-pro-type-union-access)
  loop = {.type = CU_GRAPH_COND_TYPE_WHILE, .size = 1, .ctx = gpu.context};
  check(driver().create_condition(&loop.handle, graph_.get(), gpu.context, 1, CU_GRAPH_COND_ASSIGN_DEFAULT),
        kBuildAGraph);
  CUgraphNode node = nullptr;
  check(driver().add_node(&node, graph_.get(), nullptr, 0, &parameters), kBuildAGraph);
  body_ = *loop.phGraph_out;
  return loop.handle;
}

void KernelGraph::end_round(NextRound next, CUgraphConditionalHandle condition, std::span<const plan::Edge> edges) {
  std::vector<CUgraphNode> ends;
  for (size_t position = 0; position < nodes_.size(); ++position) {
    if (std::ranges::count(edges, position, &plan::Edge::from) == 0) ends.push_back(nodes_[position].back());
  }
  std::array<void*, 3> arguments{static_cast<void*>(&next.state), &condition, &next.blocks_for_each};
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(next.function, next.grid, arguments.data());
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddKernelNode(&node, body_, ends.data(), ends.size(), &parameters), kBuildAGraph);
}

void KernelGraph::add_edge(CUgraphNode from, CUgraphNode to, bool starts_early) {
  const Driver& api = driver();
  const CUgraphEdgeData early{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                              .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  check(starts_early && api.add_typed_edges != nullptr ? api.add_typed_edges(body_, &from, &to, &early, 1)
                                                       : api.add_edges(body_, &from, &to, 1),
        kBuildAGraph);
}

void KernelGraph::update(size_t position, const Launcher& launcher, Launch launch) {
  const CUgraphNode* node = nodes_[position].data();
  launch.record = [&](CUfunction function, const Grid& grid, void** arguments) {
    const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(function, grid, arguments);
    check(driver().cuGraphExecKernelNodeSetParams(instance_.get(), *node++, &parameters), "update a graph");
  };
  launcher.launch(launch);
}

void KernelGraph::launch(CUstream stream) const {
  check(driver().cuGraphLaunch(instance_.get(), stream), "launch a graph");
}

}  // namespace lw::cuda
