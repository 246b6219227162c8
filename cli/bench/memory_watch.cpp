#include "cli/bench/memory_watch.h"

namespace lw::cli {

MemoryWatch::MemoryWatch(std::function<double()> device_mib) : device_mib_(std::move(device_mib)) {
  read();
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Timeline MemoryWatch::timeline() {
  read();
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  Timeline timeline = timeline_;
  timeline.changes.push_back(latest_);
  return timeline;
}

void MemoryWatch::watch(const std::stop_token& stop) {
  try {
    while (!stop.stop_requested()) {
      const auto next = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
      read();
      std::this_thread::sleep_until(next);
    }
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
  }
}

void MemoryWatch::read() {
  const double mib = device_mib_();
  const std::scoped_lock lock(mutex_);
  latest_ = {std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(), mib};
  if (timeline_.readings++ == 0 || mib != timeline_.changes.back().mib) timeline_.changes.push_back(latest_);
}

}  // namespace lw::cli
