// A device whose runs end when the test says so.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "device/device.h"

namespace lw::test {

// Waits for another thread to reach a state that it is bound to reach.
template <typename Condition>
void await(const Condition& holds) {
  while (!holds()) std::this_thread::yield();
}

struct FakeLane : Lane {
  explicit FakeLane(int number) : number(number) {}
  const int number;
  std::atomic<bool> in_use = false;
};

inline int number_of(const Lane& lane) { return static_cast<const FakeLane&>(lane).number; }

class FakeDevice : public Device {
 public:
  std::string name() const override { return "fake"; }
  int default_lanes() const override { return 1; }
  std::shared_ptr<const Executable> load(const onnx::Model& /*model*/, Precision /*precision*/) override {
    return nullptr;
  }

  std::unique_ptr<Lane> create_lane() override {
    if (out_of_memory) fail(ErrorKind::OutOfMemory, "no room for a lane");
    return std::make_unique<FakeLane>(lanes_made++);
  }

  std::atomic<int> lanes_made = 0;
  std::atomic<bool> out_of_memory = false;
};

inline Tensor scalar(int64_t value) { return Tensor::copy_of<int64_t>(DType::Int64, {}, {value}); }
inline Request request_for(int64_t id) { return {{scalar(id)}, {std::nullopt}}; }
inline int64_t answer_of(const Request& request) { return *static_cast<const int64_t*>(request.outputs[0]->data); }

// Answers request `id` with 10 * id, and refuses a negative one.
class FakeExecutable : public Executable {
 public:
  std::vector<Shape> output_shapes(const std::vector<Tensor>& /*inputs*/) const override { return {{}}; }

  void run(Lane& lane, Request& request) const override {
    const int64_t id = *static_cast<const int64_t*>(request.inputs[0].data);
    std::atomic<bool>& in_use = static_cast<FakeLane&>(lane).in_use;
    ensure(!in_use.exchange(true), "a lane serves one run at a time");
    {
      std::unique_lock lock(mutex_);
      started_.push_back(id);
      last_thread_ = std::this_thread::get_id();
      released_.wait(lock, [&] { return !held_.contains(id); });
    }
    in_use = false;
    if (id < 0) fail(ErrorKind::InvalidInput, "request {} is negative", id);
    request.outputs[0] = scalar(10 * id);
  }

  // The run of request `id` will not end until it is released.
  void hold(int64_t id) {
    const std::lock_guard lock(mutex_);
    held_.insert(id);
  }

  void release(int64_t id) {
    const std::lock_guard lock(mutex_);
    held_.erase(id);
    released_.notify_all();
  }

  // The requests that have started, in order.
  std::vector<int64_t> started() const {
    const std::lock_guard lock(mutex_);
    return started_;
  }

  std::thread::id last_thread() const {
    const std::lock_guard lock(mutex_);
    return last_thread_;
  }

 private:
  mutable std::mutex mutex_;  // guards what follows
  mutable std::condition_variable released_;
  mutable std::vector<int64_t> started_;
  mutable std::thread::id last_thread_;
  std::set<int64_t> held_;
};

}  // namespace lw::test
