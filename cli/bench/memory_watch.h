#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <thread>

#include "cli/bench/job.h"

namespace lw::cli {

// Reads the device memory in use about every millisecond, for as long as it lives.
class MemoryWatch {
 public:
  explicit MemoryWatch(std::function<double()> device_mib);

  // Takes one more reading. Throws if a reading has failed, since a peak may then have gone unseen.
  Timeline timeline();

 private:
  void watch(const std::stop_token& stop);
  void read();

  std::function<double()> device_mib_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;  // guards the next three
  Timeline timeline_;
  MemoryReading latest_;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace lw::cli
