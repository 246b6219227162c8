#pragma once

#include <laneway/laneway.h>

#include <array>
#include <chrono>
#include <cstdint>

namespace lw {

// What the scheduler has done so far, in constant memory.
class Tally {
 public:
  void count_batch(size_t requests);
  void count_wait(std::chrono::nanoseconds time);

  // Fills in the batch sizes and the queue times.
  void add_to(laneway_stats& stats) const;

 private:
  static constexpr size_t kBucketsInADoubling = 4;

  double percentile(double share) const;

  std::array<uint64_t, LANEWAY_BATCH_SIZE_BUCKETS> batch_sizes_{};
  std::array<uint64_t, 64 * kBucketsInADoubling> waits_{};  // by the logarithm of the nanoseconds
  uint64_t batches_ = 0;
  uint64_t requests_ = 0;
  double total_wait_ = 0;  // in nanoseconds, as is the longest
  double longest_wait_ = 0;
};

}  // namespace lw
