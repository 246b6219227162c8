#include "cli/bench/gpu.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os.h"
#include "base/platform.h"

namespace lw::cli {
namespace {

using cuda::check;
using cuda::driver;

CUdevice device_at(int ordinal) {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal >= count)
    fail(ErrorKind::DeviceUnavailable, "there is no cuda:{}: the driver finds {} GPUs", ordinal, count);
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "open the GPU");
  return device;
}

// Only NVIDIA's management library knows the driver's own version, and a container may lack it.
std::optional<std::string> driver_release() {
  int (*start)() = nullptr;
  int (*get_version)(char*, unsigned) = nullptr;
  try {
    const SharedLibrary nvml =
        SharedLibrary::open(std::array<std::string, 1>{kOnWindows ? "nvml.dll" : "libnvidia-ml.so.1"});
    nvml.bind(start, "nvmlInit_v2");
    nvml.bind(get_version, "nvmlSystemGetDriverVersion");
  } catch (const Error&) {
    return std::nullopt;
  }
  std::array<char, 80> version{};
  if (start() != 0 || get_version(version.data(), version.size()) != 0) return std::nullopt;
  return version.data();
}

// Dense, for one multiprocessor in one clock.
double flops_in_a_clock(int major, int minor) {
  if (major == 7) return 128;
  if (major == 8) return minor == 0 ? 1024 : 256;
  if (major == 9) return 2048;
  return major == 10 ? 4096 : 256;
}

}  // namespace

GpuInfo describe_gpu(int ordinal) {
  std::array<char, 256> name{};
  int version = 0;
  check(driver().cuDeviceGetName(name.data(), name.size(), device_at(ordinal)), "read the GPU's name");
  check(driver().cuDriverGetVersion(&version), "read the driver's version");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_at(ordinal)), "read the GPU's properties");
    return value;
  };
  // The rates are in kHz, and memory moves twice in a clock.
  const double bytes = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                       attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  const double flops = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) *
                       attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                       flops_in_a_clock(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  return {ordinal, name.data(), driver_release(), text("{}.{}", version / 1000, version % 1000 / 10), bytes, flops};
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_at(ordinal)), "create a context");
}

void Gpu::make_current() const { check(driver().cuCtxPushCurrent(context_), "enter the GPU's context"); }

template <typename Call>
void Gpu::in_context(const char* action, const Call& call) const {
  make_current();
  const CUresult result = call();
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
  check(result, action);
}

size_t Gpu::used_bytes() const {
  size_t free = 0;
  size_t total = 0;
  in_context("read the GPU's memory use", [&] { return driver().cuMemGetInfo(&free, &total); });
  return total - free;
}

CUstream Gpu::create_stream() const {
  CUstream stream = nullptr;
  in_context("create a stream", [&] { return driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING); });
  return stream;
}

void* Gpu::allocate(size_t bytes) const {
  CUdeviceptr address = 0;
  in_context("allocate device memory", [&] { return driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1)); });
  return reinterpret_cast<void*>(address);
}

void* Gpu::allocate_pinned(size_t bytes) const {
  void* address = nullptr;
  in_context("allocate pinned memory",
             [&] { return driver().cuMemHostAlloc(&address, std::max<size_t>(bytes, 1), 0); });
  return address;
}

}  // namespace lw::cli
