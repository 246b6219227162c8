#pragma once

#include <map>

#include "device/page_store.h"
#include "model/allowance.h"
#include "scheduler/scheduler.h"

namespace lw::model {

// What all the models of a runtime run on. Without a device, stages can be planned and not run.
struct Engine {
  std::shared_ptr<Device> device;
  std::shared_ptr<Scheduler> scheduler;
  std::string ort_library;  // a path; empty to look for one
  std::shared_ptr<Allowance> allowance = device ? std::make_shared<Allowance>(device->budget()) : nullptr;
  std::shared_ptr<PageStore> pages = device ? PageStore::create(device) : nullptr;
  std::shared_ptr<std::atomic<uint64_t>> variants_compiled = std::make_shared<std::atomic<uint64_t>>(0);

  // This one or, on a device of ONNX Runtime's, a new one on the reference device.
  Engine for_plans() const;
};

// A plan on a device, or a session of ONNX Runtime: what the scheduler batches. Safe from any thread.
class LoadedStage {
 public:
  struct Traits {
    bool is_planned = false;    // its outputs' shapes are known without running it
    bool may_overflow = false;  // the host must see its status before anything reads its results
  };

  LoadedStage(Engine engine, LoadedModel model, const Traits& traits)
      : engine(std::move(engine)), model(std::make_shared<const LoadedModel>(std::move(model))), traits(traits) {}

  const Executable& executable() const { return *model->executable; }

  std::shared_ptr<ModelQueue> queue(const QueueOptions& options) const {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<ModelQueue>& queue = queues_[options];
    if (!queue) queue = engine.scheduler->open_queue(model, options);
    return queue;
  }

  const Engine engine;
  const std::shared_ptr<const LoadedModel> model;
  const Traits traits;

 private:
  mutable std::mutex mutex_;  // guards queues_
  mutable std::map<QueueOptions, std::shared_ptr<ModelQueue>> queues_;
};

}  // namespace lw::model
