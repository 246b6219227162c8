#pragma once

#include <map>

#include "scheduler/scheduler.h"

namespace lw {

// The models that a runtime holds, by their contents. One that is loaded again shares its weights and, with the same
// options, its queue, so that its requests share batches. Safe from any thread.
class ModelRegistry {
 public:
  ModelRegistry(std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler)
      : device_(std::move(device)), scheduler_(std::move(scheduler)) {}

  std::shared_ptr<ModelQueue> open(const onnx::Model& file, Precision precision, const QueueOptions& options);

  // How many there are, counting those that share weights as one.
  size_t size() const;

 private:
  struct Entry {
    std::mutex loading;  // guards what follows, and makes a second loader wait for the first
    std::weak_ptr<const LoadedModel> model;
    std::map<QueueOptions, std::weak_ptr<ModelQueue>> queues;
  };

  std::shared_ptr<const LoadedModel> load(const onnx::Model& file, Precision precision) const;

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<std::atomic<size_t>> size_ = std::make_shared<std::atomic<size_t>>(0);

  std::mutex mutex_;  // guards entries_
  std::map<std::pair<std::string, Precision>, std::shared_ptr<Entry>> entries_;
};

}  // namespace lw
