#include "cuda/callers_graph.h"

#include <mutex>
#include <vector>

#include "base/error.h"

namespace lw::cuda {
namespace {

using Resources = std::shared_ptr<const void>;

struct Released {
  std::mutex mutex;  // guards `resources`
  std::vector<Resources> resources;
};

// Never destroyed: a graph may be destroyed at any point of the process's exit.
Released& released() {
  static Released& list = *new Released;
  return list;
}

void CUDA_CB release(void* held) {
  const std::unique_ptr<Resources> resources(static_cast<Resources*>(held));
  const std::lock_guard lock(released().mutex);
  released().resources.push_back(std::move(*resources));
}

}  // namespace

CUgraph graph_under_capture(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  check(driver().stream_capture_info(stream, &status, nullptr, &graph, nullptr, nullptr), "use the stream");
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    fail(ErrorKind::InvalidArgument, "the stream's capture was broken before this call; end it and begin another");
  }
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr;
}

void keep_alive_with(CUgraph graph, std::shared_ptr<const void> resources) {
  auto held = std::make_unique<Resources>(std::move(resources));
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, held.get(), release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "attach memory to the graph");
  [[maybe_unused]] const Resources* const owned_by_object = held.release();
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), "attach memory to the graph");
}

void free_what_graphs_released() {
  std::vector<Resources> resources;  // destroyed after the lock is let go
  const std::lock_guard lock(released().mutex);
  resources.swap(released().resources);
}

}  // namespace lw::cuda
