#include "model/describe.h"

#include <algorithm>

#include "model/onnx_compiler.h"
#include "model/requests.h"
#include "onnx/lower.h"
#include "plan/describe.h"

namespace lw::model {
namespace {

std::string describe_stage(const Stage& stage) {
  if (const auto* kernels = std::get_if<Kernels>(&stage.work))
    return kernels->plan ? "the engine, " + plan::describe(*kernels->plan) : "shape arithmetic, on the host\n";
  if (const auto* region = std::get_if<OrtRegion>(&stage.work))
    return text("ONNX Runtime, on the CPU, for each request alone\n  {}\n", join(region->reasons, "\n  "));
  return text("the host runs the {} for each request alone; its subgraphs follow\n", stage.name);
}

std::string why_not_whole(const onnx::Model& file) {
  try {
    onnx::lower(file);
    return "";
  } catch (const Error& error) {
    return text("{}\n\n", error.what());
  }
}

std::string as_paragraph(std::string lines) { return lines.append(lines.ends_with('\n') ? "\n" : "\n\n"); }

std::vector<std::shared_ptr<const plan::Plan>> plans_in(const Rehearsal& rehearsal) {
  std::vector<std::shared_ptr<const plan::Plan>> plans;
  for (const std::shared_ptr<const Stage>& stage : rehearsal.stages) {
    const auto* kernels = std::get_if<Kernels>(&stage->work);
    if (kernels != nullptr && kernels->plan) plans.push_back(kernels->plan);
  }
  return plans;
}

}  // namespace

std::string describe(const onnx::Model& file, Precision precision) {
  const std::unique_ptr<const CompiledModel> model = from_onnx({}, file, {precision});
  Rehearsal rehearsal{Rehearsal::Sizes::Unknown};
  const bool is_complete = Walker(*model, {}, rehearsal).run_on_types().has_value();
  if (model->only_stage)
    return as_paragraph(plan::describe(*plans_in(rehearsal).at(0))) + "The engine runs the whole model.";
  std::string description = why_not_whole(file);
  for (size_t i = 0; i < rehearsal.stages.size(); ++i)
    description += as_paragraph(text("Stage {}: {}", i + 1, describe_stage(*rehearsal.stages[i])));
  if (!is_complete)
    description += "What is not listed is compiled when a request shows the ranks, sizes or contents that it needs.\n";
  const std::vector<std::string> operators = std::any_cast<std::shared_ptr<OnnxCompiler>>(model->source)->operators();
  if (!operators.empty()) return text("{}These operators fall back to ONNX Runtime: {}", description, join(operators));
  return description + (is_complete ? "No operator falls back." : "No operator is known to fall back.");
}

Footprint footprint_of(const onnx::Model& file, Precision precision, std::vector<Tensor> inputs) {
  // A deterministic model needs the most.
  const Instance instance{from_onnx({}, file, {.precision = precision, .deterministic = true})};
  Rehearsal rehearsal{Rehearsal::Sizes::Unknown};
  Walker(*instance.model, {}, rehearsal).run_on_types();
  rehearsal.sizes = Rehearsal::Sizes::Exact;
  rehearse(instance, std::move(inputs), rehearsal);
  Footprint footprint{plans_in(rehearsal), {}, rehearsal.sizes == Rehearsal::Sizes::Exact, instance.model->signature};
  for (const auto& [plan, own_inputs] : rehearsal.plan_inputs) {
    const plan::ArenaNeed own = plan::arena_need(*plan, own_inputs);
    footprint.arena = {std::max(footprint.arena.whole, own.whole), std::max(footprint.arena.least, own.least)};
  }
  return footprint;
}

std::vector<std::shared_ptr<const plan::Plan>> plans_of(const onnx::Model& file, Precision precision) {
  const std::unique_ptr<const CompiledModel> model = from_onnx({}, file, {precision, FallbackMode::Off});
  Rehearsal rehearsal{Rehearsal::Sizes::Unknown};
  Walker(*model, {}, rehearsal).run_on_types();
  return plans_in(rehearsal);
}

}  // namespace lw::model
