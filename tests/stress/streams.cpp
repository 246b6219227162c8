#include "streams.h"

#include <cstring>

namespace lw::stress {
namespace {

using cuda::check;
using cuda::driver;

// The context is current only around the caller's own work, so that Laneway is called from threads that have none.
class InContext {
 public:
  explicit InContext(CUcontext context) { check(driver().cuCtxPushCurrent(context), "enter the context"); }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext context = nullptr;
    driver().cuCtxPopCurrent(&context);
  }
};

CUdeviceptr address_of(const laneway::Tensor& tensor) { return reinterpret_cast<CUdeviceptr>(tensor.data()); }

}  // namespace

Streams::Streams(const laneway::Runtime& runtime, size_t count) : streams_(count) {
  const std::string device = runtime.device();
  if (!device.starts_with("cuda:")) return;
  check(driver().cuDeviceGet(&device_, std::stoi(device.substr(device.find(':') + 1))), "find the GPU");
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "open the context");
  const InContext current(context_);
  for (CUstream& stream : streams_) check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
}

Streams::~Streams() {
  if (!context_) return;
  for (CUstream stream : streams_) driver().cuStreamDestroy(stream);
  driver().cuDevicePrimaryCtxRelease(device_);
}

void Streams::copy(CUstream stream, const laneway::Tensors& from, const laneway::Tensors& to) const {
  for (const auto& [name, source] : from) {
    if (context_) {
      const InContext current(context_);
      check(driver().cuMemcpyAsync(address_of(to[name]), address_of(source), source.bytes(), stream), "copy a tensor");
    } else {
      std::memcpy(to[name].data(), source.data(), source.bytes());
    }
  }
}

void Streams::fill(CUstream stream, const laneway::Tensors& tensors, unsigned char byte) const {
  for (const auto& [name, tensor] : tensors) {
    if (context_) {
      const InContext current(context_);
      check(driver().cuMemsetD8Async(address_of(tensor), byte, tensor.bytes(), stream), "fill a tensor");
    } else {
      std::memset(tensor.data(), byte, tensor.bytes());
    }
  }
}

void Streams::synchronize(CUstream stream) const {
  if (!context_) return;
  const InContext current(context_);
  check(driver().cuStreamSynchronize(stream), "wait for a stream");
}

size_t Streams::used_device_bytes() const {
  if (!context_) return 0;
  const InContext current(context_);
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "read the free memory");
  return total - free;
}

}  // namespace lw::stress
