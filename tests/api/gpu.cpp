#include "api/gpu.h"

#include <array>

#include "codegen/nvidia_library.h"

namespace laneway::test {
namespace {

constexpr std::chrono::seconds kLongestStall{10};

CUdeviceptr address_of(const Tensor& tensor) { return reinterpret_cast<CUdeviceptr>(tensor.data()); }

}  // namespace

const CallerDriver& caller_driver() {
  static const CallerDriver api = [] {
    const auto library = lw::SharedLibrary::open(std::array<std::string, 1>{lw::codegen::kDriverLibrary});
    CallerDriver bound;
    library.bind(bound.create_context, "cuCtxCreate_v2");
    library.bind(bound.destroy_context, "cuCtxDestroy_v2");
    library.bind(bound.synchronize_context, "cuCtxSynchronize");
    library.bind(bound.wait_for_value, "cuStreamWaitValue32_v2");
    return bound;
  }();
  return api;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "get the current context");
  return context;
}

Context::Context(Kind kind) : kind_(kind) {
  check(driver().cuDeviceGet(&device_, 0), "get the GPU");
  if (kind == kOwn) {
    check(caller_driver().create_context(&context_, 0, device_), "create a context");
  } else {
    check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "retain the primary context");
    check(driver().cuCtxPushCurrent(context_), "make the primary context current");
  }
}

Context::~Context() {
  CUcontext popped = nullptr;
  EXPECT_EQ(driver().cuCtxPopCurrent(&popped), CUDA_SUCCESS);
  EXPECT_EQ(popped, context_) << "another context was left current";
  if (kind_ == kOwn) {
    caller_driver().destroy_context(context_);
  } else {
    driver().cuDevicePrimaryCtxRelease(device_);
  }
}

void synchronize(CUstream stream) { check(driver().cuStreamSynchronize(stream), "wait for a stream"); }

void copy(const Tensors& from, const Tensors& to, CUstream stream) {
  for (const auto& [name, source] : from) {
    if (source.bytes() != to[name].bytes()) throw std::invalid_argument("the sizes of " + name + " differ");
    check(driver().cuMemcpyAsync(address_of(to[name]), address_of(source), source.bytes(), stream), "copy a tensor");
  }
}

Tensors clone(const Tensors& tensors, Memory memory) {
  Tensors clones;
  for (const auto& [name, tensor] : tensors) {
    clones.add(name, shared_runtime("cuda").allocate(memory, tensor.dtype(), tensor.shape()));
  }
  const Stream stream;
  copy(tensors, clones, stream.get());
  synchronize(stream.get());
  return clones;
}

Graph::Graph(CUstream stream, const std::function<void()>& record) {
  CUgraph graph = nullptr;
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "begin a capture");
  try {
    record();
  } catch (...) {
    if (driver().cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  check(driver().cuStreamEndCapture(stream, &graph), "end a capture");
  const CUresult instantiated = driver().cuGraphInstantiateWithFlags(&executable_, graph, 0);
  driver().cuGraphDestroy(graph);
  check(instantiated, "instantiate a graph");
}

Stall::Stall(CUstream stream)
    : stream_(stream), gate_(shared_runtime("cuda").allocate(Memory::Pinned, DType::UInt32, {})) {
  const std::atomic_ref gate(gate_.values<uint32_t>()[0]);
  gate = 0;
  check(caller_driver().wait_for_value(stream, address_of(gate_), 1, CU_STREAM_WAIT_VALUE_GEQ), "stall a stream");
  watchdog_ = std::thread([this, gate, ended = ended_.get_future()] {
    timed_out_ = ended.wait_for(kLongestStall) == std::future_status::timeout;
    gate = 1;
  });
}

Stall::~Stall() {
  ended_.set_value();
  watchdog_.join();
  EXPECT_EQ(driver().cuStreamSynchronize(stream_), CUDA_SUCCESS);
}

}  // namespace laneway::test
