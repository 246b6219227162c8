// Random numbers are a function of a key and a position, so they need no state on a device.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace lw {

// What one run of a plan draws from. Kernels read it as uint64 [2].
struct RandomKey {
  uint64_t seed = 0;
  uint64_t draw = 0;

  // For the `number`th plan that a request runs.
  RandomKey for_stage(uint64_t number) const { return {seed, draw + (number << 40U)}; }
};

// The keys of a loaded model's requests, in turn. Safe from any thread.
class RandomKeys {
 public:
  // Without a seed, it takes one from the system.
  explicit RandomKeys(std::optional<uint64_t> seed = {});

  RandomKey next() { return {seed_, draws_.fetch_add(1, std::memory_order_relaxed)}; }

 private:
  uint64_t seed_;
  std::atomic<uint64_t> draws_ = 0;
};

}  // namespace lw
