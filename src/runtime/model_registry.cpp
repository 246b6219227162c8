#include "runtime/model_registry.h"

#include <algorithm>

#include "device/load_planned.h"
#include "onnx/lower.h"
#include "onnx/random_nodes.h"
#include "ort/region.h"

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

std::unique_ptr<LoadedModel> ModelRegistry::load_whole(onnx::Model file, Precision precision) const {
  std::shared_ptr<const Executable> executable;
  if (engine_.device->traits().runs_plans) {
    executable = load_planned(engine_.device, file, precision);
  } else {
    onnx::infer_outputs(file);
    if (!file.untyped_outputs.empty())
      ort::infer_untyped_outputs(ort::Library::open_or_find(engine_.ort_library), file);
    executable = engine_.device->load(file, precision);
  }
  return std::make_unique<LoadedModel>(LoadedModel{file.name, file.signature, std::move(executable)});
}

// ONNX Runtime keeps the generators in its session, so this model is not shared.
ModelRegistry::Opened ModelRegistry::open_seeded(onnx::Model file, const ModelOptions& options) const {
  const std::string seeded = onnx::with_seeds({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()},
                                              *file.document, *options.seed);
  file.bytes = std::as_bytes(std::span(seeded));
  return {engine_.scheduler,
          engine_.scheduler->open_queue(counted(load_whole(file, options.precision)), options.queue)};
}

ModelRegistry::Opened ModelRegistry::open(const onnx::Model& file, const ModelOptions& options) {
  const bool runs_plans = engine_.device->traits().runs_plans;
  if (!runs_plans && options.seed && onnx::draws_numbers(file.document->graph, *file.document))
    return open_seeded(file, options);
  const std::shared_ptr<Entry> entry = entry_for(file, options.precision);
  const std::lock_guard lock(entry->loading);
  std::string why_not_whole = entry->why_not_whole;
  try {
    if (why_not_whole.empty()) {
      return open_form(entry->whole, engine_.scheduler, options.queue,
                       [&] { return load_whole(file, options.precision); });
    }
  } catch (const Error& error) {
    // In parts, ONNX Runtime judges the nodes that seem invalid.
    const bool may_appeal = error.kind() == ErrorKind::InvalidModel && options.fallback == segments::FallbackMode::On;
    if (!runs_plans || (error.kind() != ErrorKind::Unsupported && !may_appeal)) throw;
    why_not_whole = error.what();
    if (!may_appeal) entry->why_not_whole = why_not_whole;
  }
  return open_form(entry->segmented[options.fallback], host_, options.queue, [&] {
    return std::make_unique<segments::SegmentedModel>(file, options.precision, options.fallback, engine_,
                                                      why_not_whole);
  });
}

}  // namespace lw
