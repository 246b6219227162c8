#include "segments/describe.h"

#include "plan/describe.h"
#include "segments/walk.h"

namespace lw::segments {
namespace {

std::string describe_stage(const Stage& stage) {
  if (const auto* segment = std::get_if<Segment>(&stage.work)) {
    if (!segment->plan) return "shape arithmetic, on the host\n";
    return "the engine, " + plan::describe(*segment->plan);
  }
  if (const auto* fallback = std::get_if<Fallback>(&stage.work))
    return text("ONNX Runtime, on the CPU, for each request alone\n  {}\n", join(fallback->reasons, "\n  "));
  return text("the host runs the {} for each request alone; its subgraphs follow\n",
              describe(*std::get<Control>(stage.work).node));
}

}  // namespace

std::string describe(const onnx::Model& model, Precision precision) {
  Context context(model, precision, true, {});
  Program program(context, model.document->graph, nullptr);
  Walk walk(context, {Walk::Knowledge::Types});
  const bool is_complete = walk.run(program, walk.model_inputs()).has_value();
  std::string description;
  for (size_t i = 0; i < walk.stages().size(); ++i) {
    description += text("Part {}: {}", i + 1, describe_stage(*walk.stages()[i]));
    description += description.ends_with('\n') ? "\n" : "\n\n";
  }
  if (!is_complete)
    description += "What is not listed is compiled when a request shows the ranks, sizes or contents that steer it.\n";
  const std::vector<std::string> operators = context.operators();
  if (!operators.empty()) return text("{}These operators fall back to ONNX Runtime: {}", description, join(operators));
  return description + (is_complete ? "No operator falls back." : "No operator is known to fall back.");
}

}  // namespace lw::segments
