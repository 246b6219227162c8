#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "onnx/lower.h"
#include "plan/describe.h"

namespace lw::cli {
namespace {

void print_tensors(std::string_view title, const std::vector<TensorInfo>& tensors) {
  print_line(title);
  for (const TensorInfo& tensor : tensors) print_line(text("  {}: {}", printable(tensor.name), format_type(tensor)));
}

std::vector<std::string> print_kernels(const onnx::Model& model, Precision precision) {
  try {
    std::string kernels = plan::describe(model, precision);
    if (kernels.ends_with('\n')) kernels.pop_back();
    print_line(kernels);
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    std::vector<std::string> unsupported = onnx::find_unsupported(model);
    // The passes can refuse what the importer accepts.
    if (unsupported.empty()) unsupported.emplace_back(error.what());
    return unsupported;
  }
}

}  // namespace

int inspect(const InspectOptions& options) {
  const Precision precision = parse_precision(options.precision);
  const onnx::Model model = onnx::read_file(options.model);
  print_tensors("Inputs", model.signature.inputs);
  print_tensors("Outputs", model.signature.outputs);
  print_line("");

  const std::vector<std::string> unsupported = print_kernels(model, precision);
  if (unsupported.empty()) {
    print_line("\nThe engine runs the whole model.");
    return 0;
  }
  print_line("The engine cannot run");
  for (const std::string& line : unsupported) print_line("  " + line);
  print_line("With --device cpu, the model runs on ONNX Runtime instead.");
  return 0;
}

}  // namespace lw::cli
