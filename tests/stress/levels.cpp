#include "levels.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/error.h"
#include "base/format.h"
#include "base/os.h"

// The sanitizers have a heap of their own.
extern "C" __attribute__((weak, visibility("default"))) size_t __sanitizer_get_current_allocated_bytes();

namespace lw::stress {
namespace {

size_t heap_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) return __sanitizer_get_current_allocated_bytes();
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

size_t resident_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

ptrdiff_t entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

// Nothing where NVIDIA's management library is missing or does not list this process, as in some containers.
std::optional<size_t> own_device_bytes() try {
  struct Process {  // nvmlProcessInfo_v2_t
    unsigned id;
    uint64_t bytes;
    std::array<unsigned, 2> instances;
  };
  int (*start)() = nullptr;
  int (*gpu_at)(unsigned, void**) = nullptr;
  int (*list_processes)(void*, unsigned*, Process*) = nullptr;
  const SharedLibrary nvml = SharedLibrary::open(std::array<std::string, 1>{"libnvidia-ml.so.1"});
  nvml.bind(start, "nvmlInit_v2");
  nvml.bind(gpu_at, "nvmlDeviceGetHandleByIndex_v2");
  nvml.bind(list_processes, "nvmlDeviceGetComputeRunningProcesses_v3");
  static const bool has_started = start() == 0;
  void* gpu = nullptr;
  for (unsigned index = 0; has_started && gpu_at(index, &gpu) == 0; ++index) {
    std::array<Process, 256> processes{};
    unsigned count = processes.size();
    if (list_processes(gpu, &count, processes.data()) != 0) continue;
    for (const Process& process : std::span(processes).first(count)) {
      if (process.id == static_cast<unsigned>(getpid()) && process.bytes != UINT64_MAX) return process.bytes;
    }
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::string describe_levels(const laneway::Runtime& runtime, const Streams& streams) {
  const laneway::Stats stats = runtime.stats();
  const std::optional<size_t> own = own_device_bytes();
  // The tuner may be at work, in memory that it will give back.
  const size_t used = own ? *own : streams.used_device_bytes();
  return text("heap={} resident={} threads={} files={} device={} pinned={} graphs={} driver={} ({})", heap_bytes(),
              resident_bytes(), entries_in("/proc/self/task"), entries_in("/proc/self/fd"),
              stats.weight_bytes + stats.arena_bytes + stats.tensor_bytes, stats.pinned_bytes, stats.graphs,
              used - std::min<size_t>(stats.tuning_bytes, used), own ? "this process" : "the whole GPU");
}

}  // namespace lw::stress
