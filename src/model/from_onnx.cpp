#include "model/from_onnx.h"

#include <algorithm>

#include "model/onnx_compiler.h"
#include "model/walker.h"
#include "onnx/lower.h"
#include "onnx/output_types.h"
#include "ort/ort_device.h"
#include "ort/region.h"

namespace lw::model {
namespace {

void infer_untyped_outputs(const CompiledModel& model, onnx::Model& file) {
  if (file.untyped_outputs.empty()) return;
  try {
    model.library();
  } catch (const Error& error) {
    fail(ErrorKind::Unsupported,
         "{}: output {} declares no type; add it, as onnx.shape_inference can, or let ONNX Runtime infer it: {}",
         file.name, quote(file.signature.outputs[file.untyped_outputs[0]].name), error.what());
  }
  ort::infer_untyped_outputs(model.library(), file);
}

// What a guard decides is not promised: other requests may give other ranks and sizes.
void complete_outputs(onnx::Model& file, const onnx::Hints& hints, const Rehearsal& rehearsal, const Values& outputs) {
  const auto has = [&](auto guards) {
    return std::ranges::any_of(rehearsal.stages, [&](const auto& stage) { return !(stage->guards.*guards).empty(); });
  };
  const std::vector<std::string> names =
      has(&onnx::Guards::ties) ? std::vector<std::string>() : hints.names_of(hints.likely_types(), false);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueType& type = outputs[i].type;
    onnx::complete_output(file, i, type, names, has(&onnx::Guards::equalities));
    if (type.foreign.empty()) onnx::check_output_type(file.name, file.signature.outputs[i], type.dtype);
  }
}

std::unique_ptr<CompiledModel> compile(const Engine& engine, onnx::Model& file, const CompileOptions& options,
                                       bool follows_names) {
  auto model = std::make_unique<CompiledModel>(engine, file.name, file.signature);
  const auto compiler = std::make_shared<OnnxCompiler>(*model, file, options);
  model->source = compiler;
  compiler->compile(model->main, follows_names);
  Rehearsal rehearsal{Rehearsal::Sizes::Unknown};
  const Values outputs = Walker(*model, {}, rehearsal).run_on_types().value_or(Values());
  const onnx::Hints& hints = *model->main.hints;  // NOLINT(bugprone-unchecked-optional-access)
  complete_outputs(file, hints, rehearsal, outputs);
  infer_untyped_outputs(*model, file);
  model->signature = file.signature;
  compiler->announce();
  if (options.fallback == FallbackMode::Late) compiler->allow_fallback();

  const Stage* first = rehearsal.stages.empty() ? nullptr : rehearsal.stages[0].get();
  const Kernels* kernels = first == nullptr ? nullptr : std::get_if<Kernels>(&first->work);
  if (kernels != nullptr && kernels->is_whole) {
    model->only_stage = kernels->loaded;
    model->only_stage_guards = first->guards;
    if (engine.device && !may_need_variants(file, hints, first->guards)) {
      model->main.body.start->forget_compiler();
      model->source.reset();
      return model;
    }
  }
  model->compile_entry = [&source = *compiler, follows_names](CompiledModel::Entry& entry) {
    source.compile(entry, follows_names);
  };
  return model;
}

}  // namespace

std::unique_ptr<CompiledModel> from_onnx(const Engine& engine, onnx::Model file, const CompileOptions& options) {
  if (auto* provider = dynamic_cast<ort::SessionDevice*>(engine.device.get())) {
    onnx::infer_outputs(file);
    auto model = std::make_unique<CompiledModel>(engine, file.name, file.signature);
    infer_untyped_outputs(*model, file);
    model->signature = file.signature;
    model->set_only_stage(std::make_shared<const LoadedStage>(
        engine, LoadedModel{file.name, file.signature, provider->load(file, options.precision)},
        LoadedStage::Traits()));
    return model;
  }
  try {
    return compile(engine, file, options, true);
  } catch (const WrongHints&) {
    return compile(engine, file, options, false);
  }
}

}  // namespace lw::model
