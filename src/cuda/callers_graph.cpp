#include "cuda/callers_graph.h"

#include <atomic>

#include "base/error.h"

namespace lw::cuda {
namespace {

struct Held {
  std::shared_ptr<const void> resources;
  Held* next = nullptr;
};

// A stack that needs no memory and no destructor: a graph may be destroyed at any point of the process's exit.
std::atomic<Held*> released = nullptr;

void CUDA_CB release(void* object) {
  auto* const held = static_cast<Held*>(object);
  held->next = released;
  while (!released.compare_exchange_weak(held->next, held)) {
  }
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

void capture_as_child(const Gpu& gpu, CUstream stream, const std::function<void(CUstream)>& enqueue) {
  constexpr const char* kAction = "add the model to the stream's capture";
  const Driver& api = driver();
  const Stream inner = create_stream(gpu);
  CUgraph child = nullptr;
  check(api.cuStreamBeginCapture(inner.get(), CU_STREAM_CAPTURE_MODE_RELAXED), kAction);
  try {
    enqueue(inner.get());
  } catch (...) {
    if (api.cuStreamEndCapture(inner.get(), &child) == CUDA_SUCCESS) api.cuGraphDestroy(child);
    throw;
  }
  check(api.cuStreamEndCapture(inner.get(), &child), kAction);
  const Graph owner(child, {&gpu});

  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  const CUgraphNode* last_nodes = nullptr;
  size_t count = 0;
  check(api.stream_capture_info(stream, &status, nullptr, &graph, &last_nodes, &count), kAction);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, kAction);
  CUgraphNode node = nullptr;
  check(api.cuGraphAddChildGraphNode(&node, graph, last_nodes, count, child), kAction);
  check(api.update_capture_dependencies(stream, &node, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES), kAction);
}

void keep_alive_with(CUgraph graph, std::shared_ptr<const void> resources) {
  auto held = std::make_unique<Held>(Held{std::move(resources)});
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, held.get(), release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "attach memory to the graph");
  [[maybe_unused]] const Held* const owned_by_object = held.release();
  const CUresult result = driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (result != CUDA_SUCCESS) driver().cuUserObjectRelease(object, 1);
  check(result, "attach memory to the graph");
}

void free_what_graphs_released() {
  for (std::unique_ptr<Held> held(released.exchange(nullptr)); held;) held.reset(held->next);
}

}  // namespace lw::cuda
