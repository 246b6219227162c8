#include "runtime/model_registry.h"

#include <algorithm>

#include "device/load_planned.h"

namespace lw {

size_t ModelRegistry::size() const { return *size_; }

template <typename Loaded>
std::shared_ptr<Loaded> ModelRegistry::counted(std::unique_ptr<Loaded> model) const {
  // The arenas may have grown for this model alone.
  const auto unload = [size = size_, lanes = std::weak_ptr(engine_.scheduler->lanes())](const Loaded* unloaded) {
    delete unloaded;
    if (const std::shared_ptr<LanePool> pool = lanes.lock()) pool->trim();
    --*size;
  };
  ++*size_;
  return {model.release(), unload};
}

std::shared_ptr<ModelRegistry::Entry> ModelRegistry::entry_for(const onnx::Model& file, Precision precision) {
  const std::pair key(onnx::fingerprint(file), precision);
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& other) {
    if (other.second.use_count() > 1) return false;
    const std::lock_guard unused(other.second->loading);
    return other.second->model.expired() &&
           std::ranges::all_of(other.second->segmented, [](const auto& form) { return form.second.model.expired(); });
  });
  std::shared_ptr<Entry>& found = entries_[key];
  if (!found) found = std::make_shared<Entry>();
  return found;
}

ModelRegistry::Opened ModelRegistry::open(const onnx::Model& file, const ModelOptions& options) {
  const std::shared_ptr<Entry> entry = entry_for(file, options.precision);
  const std::lock_guard lock(entry->loading);
  try {
    if (entry->why_not_whole.empty()) return {engine_.scheduler, open_whole(*entry, file, options)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported || !engine_.device->traits().runs_plans) throw;
    entry->why_not_whole = error.what();
  }
  return {host_, open_segmented(*entry, file, options)};
}

std::shared_ptr<ModelQueue> ModelRegistry::open_whole(Entry& entry, const onnx::Model& file,
                                                      const ModelOptions& options) const {
  if (std::shared_ptr<ModelQueue> queue = entry.queues[options.queue].lock()) return queue;
  std::shared_ptr<const LoadedModel> model = entry.model.lock();
  if (!model) {
    entry.model = model = counted(std::make_unique<LoadedModel>(
        LoadedModel{file.name, file.signature,
                    engine_.device->traits().runs_plans ? load_planned(engine_.device, file, options.precision)
                                                        : engine_.device->load(file, options.precision)}));
  }
  std::shared_ptr<ModelQueue> queue = engine_.scheduler->open_queue(std::move(model), options.queue);
  entry.queues[options.queue] = queue;
  return queue;
}

std::shared_ptr<ModelQueue> ModelRegistry::open_segmented(Entry& entry, const onnx::Model& file,
                                                          const ModelOptions& options) const {
  Entry::Segmented& form = entry.segmented[options.falls_back];
  if (std::shared_ptr<ModelQueue> queue = form.queues[options.queue].lock()) return queue;
  std::shared_ptr<segments::SegmentedModel> model = form.model.lock();
  if (!model) {
    form.model = model = counted(std::make_unique<segments::SegmentedModel>(file, options.precision, options.falls_back,
                                                                            engine_, entry.why_not_whole));
  }
  std::shared_ptr<ModelQueue> queue = host_->open_queue(model->open(options.queue), options.queue);
  form.queues[options.queue] = queue;
  return queue;
}

}  // namespace lw
