#include "runtime/runtime.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "cuda/cuda_device.h"
#include "ort/ort_device.h"
#include "reference/reference_device.h"

namespace lw {
namespace {

constexpr size_t kMostWorkers = 8;
constexpr size_t kMostQueued = 1024;

void announce_once(const std::string& choice) {
  static std::atomic_flag announced;
  if (!announced.test_and_set()) log(LogLevel::Notice, choice);
}

std::shared_ptr<Device> open_best_device() {
  std::string why_no_gpu;
  try {
    std::shared_ptr<Device> gpu = cuda::open_device(0);
    announce_once(text("using {}, the first GPU", gpu->name()));
    return gpu;
  } catch (const Error& error) {
    // A GPU that is there but full or faulty is an error to report, not a reason to be slow.
    if (error.kind() != ErrorKind::DeviceUnavailable) throw;
    why_no_gpu = error.what();
  }
  try {
    std::shared_ptr<Device> cpu = ort::open_cpu_device();
    announce_once(text("using cpu, since cuda:0 is not available: {}", why_no_gpu));
    return cpu;
  } catch (const Error& error) {
    fail(error.kind(), "no device is available. cuda:0: {}. cpu: {}", why_no_gpu, error.what());
  }
}

std::shared_ptr<Device> open_device(DeviceChoice choice) {
  switch (choice.kind) {
    case DeviceChoice::Kind::Cuda: return cuda::open_device(choice.ordinal);
    case DeviceChoice::Kind::Cpu: return ort::open_cpu_device();
    case DeviceChoice::Kind::Reference: return reference::open_device();
    case DeviceChoice::Kind::Auto: break;
  }
  return open_best_device();
}

Scheduler::Limits limits_for(size_t lanes) {
  return {.lanes = lanes, .workers = std::min(lanes, kMostWorkers), .queued = kMostQueued};
}

}  // namespace

Runtime::Runtime(const RuntimeOptions& options)
    : device_(open_device(options.device)),
      device_name_(device_->name()),
      scheduler_(
          std::make_shared<Scheduler>(device_, limits_for(options.max_lanes.value_or(device_->default_lanes())))) {}

Model Runtime::load(const onnx::Model& file, const ModelOptions& options) const {
  return {device_, scheduler_, device_->load(file, options.precision), file.signature};
}

}  // namespace lw
