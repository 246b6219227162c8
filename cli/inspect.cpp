#include "base/paths.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "model/describe.h"

namespace lw::cli {
namespace {

void print_tensors(std::string_view title, const std::vector<TensorInfo>& tensors) {
  print_line(title);
  for (const TensorInfo& tensor : tensors) print_line(text("  {}: {}", printable(tensor.name), format_type(tensor)));
}

std::string describe_engine(const onnx::Model& model, Precision precision) {
  try {
    return model::describe(model, precision);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return text("The model cannot run: {}", error.what());
  }
}

}  // namespace

int inspect(const InspectOptions& options) {
  const Precision precision = parse_precision(options.precision);
  const onnx::Model model = onnx::read_file(path_of(options.model));
  print_tensors("Inputs", model.signature.inputs);
  print_tensors("Outputs", model.signature.outputs);
  print_line("");
  print_line(describe_engine(model, precision));
  return 0;
}

}  // namespace lw::cli
