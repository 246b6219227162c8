#include "runtime/model_registry.h"

#include <algorithm>

#include "onnx/random_nodes.h"

namespace lw {

std::shared_ptr<const model::CompiledModel> ModelRegistry::compile(onnx::Model file,
                                                                   const ModelOptions& options) const {
  // The arenas may have grown for this model alone.
  const auto unload = [size = size_,
                       lanes = std::weak_ptr(engine_.scheduler->lanes())](const model::CompiledModel* unloaded) {
    delete unloaded;
    if (const std::shared_ptr<LanePool> pool = lanes.lock()) pool->trim();
    --*size;
  };
  std::unique_ptr<const model::CompiledModel> compiled = from_onnx(
      engine_, std::move(file), {options.precision, options.fallback, options.queue.deterministic, options.on_demand});
  ++*size_;
  return {compiled.release(), unload};
}

std::shared_ptr<ModelRegistry::Entry> ModelRegistry::entry_for(const onnx::Model& file, const ModelOptions& options) {
  // Only a scatter is compiled in another way for a deterministic model.
  const auto is_scatter = [](const onnx::Node& node) { return node.op_type.starts_with("Scatter"); };
  const std::tuple key(onnx::fingerprint(file), options.precision,
                       options.queue.deterministic && file.document->runs(file.document->graph, is_scatter),
                       options.on_demand);
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& other) {
    if (other.second.use_count() > 1) return false;
    const std::lock_guard unused(other.second->loading);
    return std::ranges::all_of(other.second->compiled, [](const auto& form) { return form.second.expired(); });
  });
  return entries_.try_emplace(key, std::make_shared<Entry>()).first->second;
}

std::shared_ptr<const model::CompiledModel> ModelRegistry::open(const onnx::Model& file, const ModelOptions& options) {
  if (!engine_.device->traits().runs_plans && options.seed && draws_numbers(file.document->graph, *file.document)) {
    // ONNX Runtime keeps the generators in its session, so this model is not shared.
    const std::string bytes = onnx::with_seeds({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()},
                                               *file.document, *options.seed);
    onnx::Model seeded = file;
    seeded.bytes = std::as_bytes(std::span(bytes));
    return compile(std::move(seeded), options);
  }
  const std::shared_ptr<Entry> entry = entry_for(file, options);
  const std::lock_guard lock(entry->loading);
  for (const auto& [fallback, known] : entry->compiled) {
    std::shared_ptr<const model::CompiledModel> compiled = known.lock();
    // Fallback is nothing to a model that will compile no more.
    if (compiled && (fallback == options.fallback || !compiled->source.has_value())) return compiled;
  }
  std::shared_ptr<const model::CompiledModel> compiled = compile(file, options);
  entry->compiled[options.fallback] = compiled;
  return compiled;
}

}  // namespace lw
