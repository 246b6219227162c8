#include "runtime/model_registry.h"

namespace lw {

size_t ModelRegistry::size() const { return *size_; }

std::shared_ptr<const LoadedModel> ModelRegistry::load(const onnx::Model& file, Precision precision) const {
  auto model = std::make_unique<LoadedModel>(LoadedModel{file.name, file.signature, device_->load(file, precision)});
  // The arenas may have grown for this model alone.
  const auto unload = [size = size_, lanes = std::weak_ptr(scheduler_->lanes())](const LoadedModel* unloaded) {
    delete unloaded;
    if (const std::shared_ptr<LanePool> pool = lanes.lock()) pool->trim();
    --*size;
  };
  ++*size_;
  return {model.release(), unload};
}

std::shared_ptr<ModelQueue> ModelRegistry::open(const onnx::Model& file, Precision precision,
                                                const QueueOptions& options) {
  const std::pair key(onnx::fingerprint(file), precision);
  std::shared_ptr<Entry> entry;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const auto& other) {
      if (other.second.use_count() > 1) return false;
      const std::lock_guard unused(other.second->loading);
      return other.second->model.expired();
    });
    std::shared_ptr<Entry>& found = entries_[key];
    if (!found) found = std::make_shared<Entry>();
    entry = found;
  }

  const std::lock_guard lock(entry->loading);
  if (std::shared_ptr<ModelQueue> queue = entry->queues[options].lock()) return queue;
  std::shared_ptr<const LoadedModel> model = entry->model.lock();
  if (!model) entry->model = model = load(file, precision);
  std::shared_ptr<ModelQueue> queue = scheduler_->open_queue(std::move(model), options);
  entry->queues[options] = queue;
  return queue;
}

}  // namespace lw
