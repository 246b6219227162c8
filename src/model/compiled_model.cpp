#include "model/compiled_model.h"

#include <numeric>

#include "ort/library.h"

namespace lw::model {
namespace {

std::vector<size_t> first_numbers(size_t count) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// A plan takes the same place as a session, for a request that has to be walked.
void fill_with_one_stage(CompiledModel::Entry& entry, const std::shared_ptr<const LoadedStage>& loaded) {
  const Signature& signature = loaded->model->signature;
  Stage stage{loaded->model->name, OrtSession{loaded}};
  Kernels kernels{.loaded = loaded, .is_whole = true};
  for (const size_t input : entry.inputs) {
    stage.inputs.push_back({input});
    kernels.sources.push_back({input});
  }
  for (size_t output = 0; output < signature.outputs.size(); ++output) {
    entry.body.outputs.push_back({stage.outputs.emplace_back(Stage::Output{entry.inputs.size() + output}).slot});
    kernels.results.push_back({.type = {signature.outputs[output].dtype}, .port = output});
  }
  if (loaded->traits.is_planned) stage.work = std::move(kernels);
  entry.body.append(std::move(stage));
}

}  // namespace

CompiledModel::CompiledModel(Engine engine, std::string name, Signature signature)
    : engine(std::move(engine)), name(std::move(name)), signature(std::move(signature)) {
  main.inputs = first_numbers(this->signature.inputs.size());
}

const ort::Library& CompiledModel::library() const {
  if (library_ == nullptr) library_ = &ort::Library::open_or_find(engine.ort_library);
  return *library_;
}

void CompiledModel::set_only_stage(std::shared_ptr<const LoadedStage> loaded) {
  only_stage = std::move(loaded);
  fill_with_one_stage(main, only_stage);
  compile_entry = [this](Entry& entry) {
    entry.inputs = first_numbers(signature.inputs.size() + signature.initializers.size());
    fill_with_one_stage(entry, only_stage);
  };
}

const LoadedStage* CompiledModel::only_stage_for(std::span<const Tensor> inputs) const {
  if (!only_stage || inputs.size() != main.inputs.size()) return nullptr;
  if (!main.hints || (!main.hints->has_equal_sizes() && only_stage_guards.is_empty())) return only_stage.get();
  std::optional<std::vector<int64_t>> sizes = main.hints->sizes_in(inputs);
  if (!sizes) return nullptr;
  const onnx::Sample sample{*std::move(sizes)};
  return only_stage_guards.is_empty() || only_stage_guards.check(&sample) ? only_stage.get() : nullptr;
}

const CompiledModel::Entry& CompiledModel::entry_for(std::span<const Tensor> inputs) const {
  if (inputs.size() == main.inputs.size()) return main;
  std::vector<size_t> fed = main.inputs;
  for (size_t i = fed.size(); i < inputs.size(); ++i) {
    if (inputs[i].dtype != DType::Optional) fed.push_back(i);
  }
  const std::lock_guard lock(mutex_);
  std::unique_ptr<const Entry>& known = fed_[fed];
  if (known) return *known;
  auto entry = std::make_unique<Entry>();
  entry->inputs = std::move(fed);
  compile_entry(*entry);
  return *(known = std::move(entry));
}

}  // namespace lw::model
