// Makes allocations, compiles and the driver's calls fail, with no hook in the product.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace laneway::test {

enum class Site : uint8_t {
  HostAllocation,
  DriverCall,  // that allocates, creates, loads, copies, captures or launches
  Compile,     // only on the mock
};

// While it lives, the call at `site` that has `earlier` ones before it fails, on whichever thread. If the fault
// persists, so do all later ones. Only one may exist at a time.
class Fault {
 public:
  Fault(Site site, int64_t earlier, bool persists);
  Fault(const Fault&) = delete;
  Fault& operator=(const Fault&) = delete;
  ~Fault();

  // How many calls the latest fault has seen.
  static int64_t calls();
  static bool has_struck();
};

// Says whether faults reach this thread, while it lives. At first they do.
class Exposure {
 public:
  explicit Exposure(bool is_exposed);
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure();

 private:
  bool was_exposed_;
};

// Call it once, before the driver is used. It does nothing where there is none.
void wrap_driver();

// For operator new. Throws if a fault strikes.
void before_allocating();

// Whether the driver is tests/faults/mock, whose kernels do nothing.
bool gpu_is_mocked();

// How many of each kind of a wrapped library's objects exist.
std::map<std::string, int64_t> live_handles();
std::atomic<int64_t>& handle_count(const std::string& kind);

// LANEWAY_FAULT_POINTS: how many of a sweep's cases to try, evenly spread.
int64_t stride_over(int64_t cases);

}  // namespace laneway::test
