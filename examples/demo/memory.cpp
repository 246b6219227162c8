#include "memory.h"

#include <fstream>

#include "base/format.h"
#include "cuda/driver.h"

namespace {

using lw::cuda::check;
using lw::cuda::driver;

double free_gpu_mib(CUcontext context) {
  size_t free = 0;
  size_t total = 0;
  check(driver().cuCtxPushCurrent(context), "enter the GPU's context");
  check(driver().cuMemGetInfo(&free, &total), "read the GPU's free memory");
  check(driver().cuCtxPopCurrent(&context), "leave the GPU's context");
  return static_cast<double>(free) / (1 << 20);
}

double resident_mib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  double kib = 0;
  while (status >> word && word != "VmRSS:") continue;
  status >> kib;
  return kib / 1024;
}

}  // namespace

MemoryMeter::MemoryMeter(const std::string& device) {
  if (!device.starts_with("cuda:")) return;
  CUdevice gpu = 0;
  check(driver().cuDeviceGet(&gpu, std::stoi(device.substr(device.find(':') + 1))), "find the GPU");
  check(driver().cuDevicePrimaryCtxRetain(&context_, gpu), "open the GPU's context");
  free_gpu_mib_at_start_ = free_gpu_mib(context_);
}

std::string MemoryMeter::describe() const {
  std::string host = lw::text("{:.0f} MiB resident on the host", resident_mib());
  if (!context_) return host;
  return lw::text("{:.0f} MiB on the GPU for the model and its lanes, {}",
                  free_gpu_mib_at_start_ - free_gpu_mib(context_), host);
}
