#include "runtime/model_registry.h"

#include <algorithm>

#include "device/load_planned.h"

namespace lw {
namespace {

auto runnable(const std::shared_ptr<const LoadedModel>& model, const QueueOptions& /*options*/) { return model; }

auto runnable(const std::shared_ptr<segments::SegmentedModel>& model, const QueueOptions& options) {
  return model->open(options);
}

}  // namespace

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
    return other.second->whole.model.expired() &&
           std::ranges::all_of(other.second->segmented, [](const auto& form) { return form.second.model.expired(); });
  });
  return entries_.try_emplace(key, std::make_shared<Entry>()).first->second;
}

template <typename Loaded, typename Load>
ModelRegistry::Opened ModelRegistry::open_form(Form<Loaded>& form, const std::shared_ptr<Scheduler>& scheduler,
                                               const QueueOptions& options, const Load& load) const {
  std::shared_ptr<ModelQueue> queue = form.queues[options].lock();
  if (queue) return {scheduler, std::move(queue)};
  std::shared_ptr<Loaded> model = form.model.lock();
  if (!model) form.model = model = counted(load());
  form.queues[options] = queue = scheduler->open_queue(runnable(model, options), options);
  return {scheduler, std::move(queue)};
}

ModelRegistry::Opened ModelRegistry::open(const onnx::Model& file, const ModelOptions& options) {
  const std::shared_ptr<Entry> entry = entry_for(file, options.precision);
  const std::lock_guard lock(entry->loading);
  try {
    if (entry->why_not_whole.empty()) {
      return open_form(entry->whole, engine_.scheduler, options.queue, [&] {
        return std::make_unique<LoadedModel>(LoadedModel{file.name, file.signature,
                                                         engine_.device->traits().runs_plans
                                                             ? load_planned(engine_.device, file, options.precision)
                                                             : engine_.device->load(file, options.precision)});
      });
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported || !engine_.device->traits().runs_plans) throw;
    entry->why_not_whole = error.what();
  }
  return open_form(entry->segmented[options.falls_back], host_, options.queue, [&] {
    return std::make_unique<segments::SegmentedModel>(file, options.precision, options.falls_back, engine_,
                                                      entry->why_not_whole);
  });
}

}  // namespace lw
