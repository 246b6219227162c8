// A device whose runs end when the test says so.
#pragma once

#include <algorithm>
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
  FakeLane(int number, std::shared_ptr<Budget> budget) : number(number), budget(std::move(budget)) {}

  size_t bytes() const override { return charges.size() * kPageBytes; }
  void trim() override { charges.clear(); }

  bool try_grow(size_t wanted) override {
    std::vector<Charge> more;
    while (bytes() + more.size() * kPageBytes < wanted) {
      std::optional<Charge> page = budget->try_charge(Use::Arenas, kPageBytes);
      if (!page) return false;
      more.push_back(*std::move(page));
    }
    std::ranges::move(more, std::back_inserter(charges));
    return true;
  }

  const int number;
  const std::shared_ptr<Budget> budget;
  std::vector<Charge> charges;
  std::atomic<bool> in_use = false;
};

inline int number_of(const Lane& lane) { return static_cast<const FakeLane&>(lane).number; }

class FakeDevice : public Device {
 public:
  // With room for this many pages of arenas, or for any number.
  explicit FakeDevice(size_t pages = 0)
      : Device(std::make_shared<Budget>(pages == 0 ? 0 : least_limit(pages * kPageBytes, 0))) {}

  std::string name() const override { return "fake"; }
  Traits traits() const override { return {.is_serial = is_serial, .prefers_batches = true, .pads_batches = true}; }

  std::unique_ptr<Lane> create_lane() override {
    if (out_of_memory) fail(ErrorKind::OutOfMemory, "no room for a lane");
    return std::make_unique<FakeLane>(lanes_made++, budget());
  }

  bool is_serial = false;
  std::atomic<int> lanes_made = 0;
  std::atomic<bool> out_of_memory = false;
};

using Ids = std::vector<int64_t>;

inline Tensor tensor_of(const Ids& ids) { return Tensor::copy_of<int64_t>(DType::Int64, {std::ssize(ids)}, ids); }
inline Request request_for(const Ids& ids) { return {{tensor_of(ids)}, {std::nullopt}}; }

inline Ids ids_in(const Tensor& tensor) {
  const auto* first = static_cast<const int64_t*>(tensor.data);
  return {first, first + tensor.count()};
}

inline Ids answer_of(const Request& request) { return ids_in(*request.outputs[0]); }

// Answers each row's id with 10 times it, and fails a batch that has a negative one. A row takes a page.
class FakeExecutable : public Executable {
 public:
  Demand admit(Request& request) const override {
    const int64_t rows = request.inputs[0].count();
    return {Ids{}, rows, rows * kPageBytes};
  }

  size_t lane_bytes(const Batch& batch) const override { return batch.rows * kPageBytes; }
  std::vector<bool> inputs_with_rows() const override { return {true}; }
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override { return {inputs[0].shape}; }

  void warm(const Request& /*like*/, int64_t rows) const override {
    const std::lock_guard lock(mutex_);
    sizes_.push_back(rows);
  }

  void run(Lane& lane, const Batch& batch) const override {
    Ids ids;
    for (const Request* request : batch.requests)
      std::ranges::copy(ids_in(request->inputs[0]), std::back_inserter(ids));
    std::atomic<bool>& in_use = static_cast<FakeLane&>(lane).in_use;
    ensure(!in_use.exchange(true) && lane.bytes() >= batch.rows * kPageBytes,
           "a batch has a lane of its own that fits");
    {
      std::unique_lock lock(mutex_);
      started_.push_back(ids);
      sizes_.push_back(batch.rows);
      last_thread_ = std::this_thread::get_id();
      released_.wait(lock, [&] { return !held_.contains(ids[0]); });
    }
    in_use = false;
    if (std::ranges::min(ids) < 0) fail(ErrorKind::InvalidInput, "request {} is negative", std::ranges::min(ids));
    for (Request* request : batch.requests) {
      const Tensor& input = request->inputs[0];
      std::optional<Tensor>& y = request->outputs[0];
      if (!y) y = Tensor::allocate(input.dtype, input.shape);
      check_output(*y, "y", input.dtype, input.shape);
      auto* output = static_cast<int64_t*>(y->data);
      for (const int64_t id : ids_in(input)) *output++ = 10 * id;
    }
  }

  // A batch that begins with `id` will not end until it is released.
  void hold(int64_t id) {
    const std::lock_guard lock(mutex_);
    held_.insert(id);
  }

  void release(int64_t id) {
    const std::lock_guard lock(mutex_);
    held_.erase(id);
    released_.notify_all();
  }

  // The batches that have started, in order.
  std::vector<Ids> started() const {
    const std::lock_guard lock(mutex_);
    return started_;
  }

  // Their rows with the padding, and those that were warmed.
  Ids sizes() const {
    const std::lock_guard lock(mutex_);
    return sizes_;
  }

  std::thread::id last_thread() const {
    const std::lock_guard lock(mutex_);
    return last_thread_;
  }

 private:
  mutable std::mutex mutex_;  // guards what follows
  mutable std::condition_variable released_;
  mutable std::vector<Ids> started_;
  mutable Ids sizes_;
  mutable std::thread::id last_thread_;
  std::set<int64_t> held_;
};

// The kind and the message of the error that `action` throws.
template <typename Action>
std::optional<Error> error_of(const Action& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

template <typename Action>
ErrorKind kind_of_error(const Action& action) {
  return error_of(action).value_or(Error(ErrorKind::Internal, "")).kind();
}

}  // namespace lw::test
