// The mock's streams, events, kernels and graphs.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "codegen/kernels/parameters.cuh"
#include "faults/mock/gpu.h"

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
  std::vector<std::shared_ptr<void>> objects;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUuserObject_st {
  std::shared_ptr<void> object;
};

// Words that work waits for, and the value that each must reach.
using Gates = std::map<const std::atomic<uint32_t>*, uint32_t>;

struct CUstream_st {
  static inline std::atomic<uint64_t> latest_id = 2;  // the default streams are known by their handles
  uint64_t id = ++latest_id;
  Gates gates;
  std::shared_ptr<mock::Capture> capture;
  uint64_t kernels = 0;
};

struct CUevent_st {
  Gates gates;
  uint64_t position = 0;  // in all the work that there has been
  uint64_t kernels = 0;   // of its stream, until it was recorded
};

struct CUmod_st {
  bool traps = false;
  bool copies = false;
};

namespace mock {
namespace {

bool is_created(CUstream stream) { return stream > CU_STREAM_PER_THREAD; }
bool is_capturing(CUstream stream) { return is_created(stream) && stream->capture != nullptr; }

CUresult put_on(CUstream stream, std::function<void()> work) {
  const std::lock_guard lock(gpu().mutex);
  if (gpu().fatal_error != CUDA_SUCCESS) return gpu().fatal_error;
  if (is_capturing(stream)) {
    stream->capture->graph->nodes.push_back(std::move(work));
  } else {
    gpu().pending.push_back(std::move(work));
  }
  return CUDA_SUCCESS;
}

void run_kernel(CUfunction function) {
  if (reinterpret_cast<CUmodule>(function)->traps) gpu().fatal_error = CUDA_ERROR_LAUNCH_FAILED;
}

// These two need the mutex.
Gates& gates_of(CUstream stream) {
  static auto& of_default_streams = *new std::map<CUstream, Gates>;
  return is_created(stream) ? stream->gates : of_default_streams[stream == nullptr ? CU_STREAM_LEGACY : stream];
}

bool are_open(const Gates& gates) {
  return std::ranges::all_of(gates, [](const auto& gate) { return *gate.first >= gate.second; });
}

CUresult wait_for_all(const std::function<bool()>& can_end = [] { return true; }) {
  std::unique_lock lock(gpu().mutex);
  while (!can_end()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
  return gpu().finish();
}

template <typename T>
CUresult create(T** handle, T value = {}) {
  const std::lock_guard lock(gpu().mutex);
  if (const CUresult refusal = gpu().refusal()) return refusal;
  *handle = new T(std::move(value));
  return CUDA_SUCCESS;
}

template <typename T>
CUresult destroy(T* handle) {
  delete handle;
  return CUDA_SUCCESS;
}

}  // namespace

std::shared_ptr<Capture> capture_of(CUstream stream) { return is_capturing(stream) ? stream->capture : nullptr; }

CUresult Gpu::finish() {
  for (; !pending.empty(); pending.pop_front(), ++finished) {
    if (fatal_error == CUDA_SUCCESS) pending.front()();
  }
  return fatal_error;
}

}  // namespace mock

CUresult cuCtxSynchronize() { return mock::wait_for_all(); }

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return mock::create(stream); }
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned /*flags*/, int /*rank*/) { return mock::create(stream); }
CUresult cuStreamDestroy(CUstream stream) { return mock::destroy(stream); }

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  *id = mock::is_created(stream) ? stream->id : reinterpret_cast<uintptr_t>(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return mock::wait_for_all([&] { return mock::are_open(mock::gates_of(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  const std::lock_guard lock(mock::gpu().mutex);
  if (mock::is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const bool is_idle = mock::gpu().pending.empty() && mock::are_open(mock::gates_of(stream));
  return is_idle ? mock::gpu().fatal_error : CUDA_ERROR_NOT_READY;
}

// It holds up whoever waits for the stream, and not the work itself.
CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr word, cuuint32_t value, unsigned /*flags*/) {
  const std::lock_guard lock(mock::gpu().mutex);
  mock::gates_of(stream)[reinterpret_cast<const std::atomic<uint32_t>*>(word)] = value;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  {
    const std::lock_guard lock(mock::gpu().mutex);
    mock::gates_of(stream).insert(event->gates.begin(), event->gates.end());
  }
  return mock::put_on(stream, [] {});
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return mock::create(event); }
CUresult cuEventDestroy(CUevent event) { return mock::destroy(event); }

CUresult cuEventSynchronize(CUevent event) {
  return mock::wait_for_all([&] { return mock::are_open(event->gates); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const std::lock_guard lock(mock::gpu().mutex);
  event->gates = mock::gates_of(stream);
  event->position = mock::gpu().finished + mock::gpu().pending.size();
  if (mock::is_created(stream)) event->kernels = stream->kernels;
  return mock::gpu().fatal_error;
}

// Whoever asks a second time finds the work done.
CUresult cuEventQuery(CUevent event) {
  const std::lock_guard lock(mock::gpu().mutex);
  if (!mock::are_open(event->gates)) return CUDA_ERROR_NOT_READY;
  if (event->position <= mock::gpu().finished) return mock::gpu().fatal_error;
  mock::gpu().finish();
  return CUDA_ERROR_NOT_READY;
}

#undef cuEventElapsedTime
// Only generated kernels take time, so cuDNN wins where it needs none for an epilogue.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = end->kernels > start->kernels ? 1 : 0.5;
  return CUDA_SUCCESS;
}

// A copy from or to pageable memory is over when the call returns.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const CUresult result =
      mock::put_on(stream, [=] { std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); });
  const std::lock_guard lock(mock::gpu().mutex);
  return mock::gpu().region_of(to) != nullptr && mock::gpu().region_of(from) != nullptr ? result : mock::gpu().finish();
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* rows, CUstream stream) {
  CUresult result = CUDA_SUCCESS;
  for (size_t row = 0; row < rows->Height && result == CUDA_SUCCESS; ++row) {
    result = cuMemcpyAsync(rows->dstDevice + row * rows->dstPitch, rows->srcDevice + row * rows->srcPitch,
                           rows->WidthInBytes, stream);
  }
  return result;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(to, reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), from, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  return mock::put_on(stream, [=] { std::memset(reinterpret_cast<void*>(to), byte, bytes); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* cubin) {
  const auto mentions = [&](const char* word) { return std::strstr(static_cast<const char*>(cubin), word) != nullptr; };
  return mock::create(module, {mentions("__trap()"), mentions("copy.cuh")});
}

CUresult cuModuleUnload(CUmodule module) { return mock::destroy(module); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* /*name*/) {
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction /*function*/, CUfunction_attribute /*attribute*/, int /*value*/) {
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** /*extra*/) {
  if (reinterpret_cast<CUmodule>(function)->copies) {
    const auto& list = *static_cast<const lw::kernels::CopyList*>(arguments[0]);
    const std::vector copies(list.copies, list.copies + config->gridDimX / list.blocks_for_each);
    return mock::put_on(config->hStream, [copies] {
      for (const auto& [to, from, bytes] : copies)
        from == nullptr ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
    });
  }
  if (mock::is_created(config->hStream)) {
    const std::lock_guard lock(mock::gpu().mutex);
    ++config->hStream->kernels;
  }
  return mock::put_on(config->hStream, [function] { mock::run_kernel(function); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  mock::Capture capture;
  const CUresult result = mock::create(&capture.graph);
  if (result == CUDA_SUCCESS) stream->capture = std::make_shared<mock::Capture>(capture);
  return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  // Time for other threads to come to the handle.
  if (stream->capture->has_cudnn) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  *graph = std::exchange(stream->capture, nullptr)->graph;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = mock::is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/,
                                              CUgraph* graph, const CUgraphNode** /*nodes*/, size_t* /*count*/) {
  *graph = mock::is_capturing(stream) ? stream->capture->graph : nullptr;
  return cuStreamIsCapturing(stream, status);
}

#undef cuStreamUpdateCaptureDependencies
extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* /*nodes*/, size_t /*count*/,
                                                      unsigned /*flags*/) {
  return mock::is_capturing(stream) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) { return mock::create(graph); }

// A node is its kernel, which must still be loaded when it runs.
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*dependencies*/, size_t /*count*/,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  *node = reinterpret_cast<CUgraphNode>(parameters->func);
  graph->nodes.emplace_back([function = parameters->func] { mock::run_kernel(function); });
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode /*node*/, CUkernelNodeAttrID /*attribute*/,
                                       const CUkernelNodeAttrValue* /*value*/) {
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec /*instance*/, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return node == reinterpret_cast<CUgraphNode>(parameters->func) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Without its successor, as in a driver before 12.3.
#undef cuGraphAddDependencies
extern "C" CUresult cuGraphAddDependencies(CUgraph /*graph*/, const CUgraphNode* /*from*/, const CUgraphNode* /*to*/,
                                           size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* /*node*/, CUgraph graph, const CUgraphNode* /*dependencies*/,
                                  size_t /*count*/, CUgraph child) {
  graph->nodes.insert(graph->nodes.end(), child->nodes.begin(), child->nodes.end());
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph, unsigned long long /*flags*/) {
  return mock::create(instance, {std::make_shared<CUgraph_st>(*graph)});
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  if (mock::is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return mock::put_on(stream, [graph = instance->graph] {
    for (const std::function<void()>& node : graph->nodes) node();
  });
}

CUresult cuGraphDestroy(CUgraph graph) { return mock::destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec instance) { return mock::destroy(instance); }

CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn release, unsigned /*references*/,
                            unsigned /*flags*/) {
  *object = new CUuserObject_st{{pointer, release}};
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned /*references*/) { return mock::destroy(object); }

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned /*references*/, unsigned /*flags*/) {
  graph->objects.push_back(object->object);
  return mock::destroy(object);
}
