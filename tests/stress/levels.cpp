#include "levels.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/format.h"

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

}  // namespace

std::string describe_levels(const laneway::Runtime& runtime, const Streams& streams) {
  const laneway::Stats stats = runtime.stats();
  // The tuner may be at work, in memory that it will give back.
  const size_t used = streams.used_device_bytes();
  return text("heap={} resident={} threads={} files={} device={} pinned={} graphs={} driver={}", heap_bytes(),
              resident_bytes(), entries_in("/proc/self/task"), entries_in("/proc/self/fd"),
              stats.weight_bytes + stats.arena_bytes + stats.tensor_bytes, stats.pinned_bytes, stats.graphs,
              used - std::min<size_t>(stats.tuning_bytes, used));
}

}  // namespace lw::stress
