#include "scheduler/tally.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lw {

void Tally::count_batch(size_t requests) {
  ++batches_;
  ++batch_sizes_.at(std::min<size_t>(std::bit_width(requests - 1), batch_sizes_.size() - 1));
}

void Tally::count_wait(std::chrono::nanoseconds time) {
  const double nanoseconds = std::max(static_cast<double>(time.count()), 0.0);
  ++requests_;
  total_wait_ += nanoseconds;
  longest_wait_ = std::max(longest_wait_, nanoseconds);
  ++waits_.at(static_cast<size_t>(std::log2(nanoseconds + 1) * kBucketsInADoubling));
}

double Tally::percentile(double share) const {
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < waits_.size(); ++bucket) {
    seen += waits_.at(bucket);
    if (static_cast<double>(seen) < share * static_cast<double>(requests_)) continue;
    return std::min(std::exp2((static_cast<double>(bucket) + 0.5) / kBucketsInADoubling), longest_wait_);
  }
  return longest_wait_;
}

void Tally::add_to(laneway_stats& stats) const {
  constexpr double kSecondsInANanosecond = 1e-9;
  stats.batches = batches_;
  std::ranges::copy(batch_sizes_, std::begin(stats.batch_sizes));
  if (batches_ == 0) return;
  stats.mean_batch_size = static_cast<double>(requests_) / static_cast<double>(batches_);
  stats.queue_seconds_mean = total_wait_ / static_cast<double>(requests_) * kSecondsInANanosecond;
  stats.queue_seconds_p50 = percentile(0.5) * kSecondsInANanosecond;
  stats.queue_seconds_p99 = percentile(0.99) * kSecondsInANanosecond;
  stats.queue_seconds_max = longest_wait_ * kSecondsInANanosecond;
}

}  // namespace lw
