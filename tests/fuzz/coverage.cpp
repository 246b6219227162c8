// Lets libFuzzer steer through code that GCC compiled. GCC can only call a function at each branch, which libFuzzer
// refuses, so the linker sends those calls here, to the counters that libFuzzer reads from this section.
#include <cstddef>
#include <cstdint>

namespace {

constexpr size_t kCounters = size_t{1} << 18U;
[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] alignas(64) uint8_t counters[kCounters];

}  // namespace

extern "C" void __wrap___sanitizer_cov_trace_pc() {
  // Relative to something in the same binary, so that a branch has the same counter in every run.
  const uintptr_t place =
      reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(counters);
  uint8_t& counter = counters[(place * 0x9E3779B97F4A7C15ULL >> 32U) % kCounters];
  if (counter != UINT8_MAX) ++counter;
}
