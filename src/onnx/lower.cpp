#include "onnx/lower.h"

#include "onnx/hints.h"
#include "onnx/output_types.h"
#include "onnx/part.h"

namespace lw::onnx {
namespace {

Survey survey_whole(const Model& model, const Hints& hints) {
  const Block block(*model.document, model.document->graph, nullptr);
  const Frontier inputs{.names = block.inputs(),
                        .types = hints.likely_types(),
                        .size_names = hints.names_of(hints.likely_types(), true),
                        .is_start = true};
  return survey(model, block, block.all_nodes(), inputs, nullptr, false);
}

}  // namespace

ir::Graph lower(const Model& model) {
  Survey whole = survey_whole(model, Hints(model.signature.inputs));
  if (!whole.fault.empty()) throw Error(ErrorKind::InvalidModel, whole.fault);
  if (whole.rest && whole.rest->is_whole && whole.guards.is_empty()) return std::move(whole.rest->graph);
  std::vector<std::string> lines = whole.obstacles.lines();
  if (lines.empty()) lines.emplace_back("a rank depends on the request, or a value has a type that the engine lacks");
  fail(ErrorKind::Unsupported, "{} does not run as one graph:\n  {}", model.name, join(lines, "\n  "));
}

void infer_outputs(Model& model) {
  try {
    const Hints hints(model.signature.inputs);
    const std::vector<std::string> names = hints.names_of(hints.likely_types(), false);
    Survey whole = survey_whole(model, hints);
    for (const auto& [output, type] : whole.output_types)
      complete_output(model, output, type, names, !whole.guards.is_empty());
  } catch (const Error& error) {
    // Loading reports it, unless ONNX Runtime runs the model.
    if (error.kind() == ErrorKind::OutOfMemory) throw;
  }
}

}  // namespace lw::onnx
