#include <algorithm>

#include "base/paths.h"
#include "base/values.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output_files.h"
#include "cli/public_tensors.h"
#include "onnx/model.h"
#include "runtime/c_boundary.h"

namespace lw::cli {
namespace {

void check_fits_npy(std::string_view role, const TensorInfo& info) {
  const DType dtype = when_present(info).dtype;
  if (is_plain(dtype) || dtype == DType::String) return;
  fail(ErrorKind::Unsupported, "{} {} is {}, which a .npy file cannot hold; run this model from Python, C++ or C", role,
       quote(info.name), format_type(info));
}

std::vector<Tensor> read_all_inputs(const std::vector<std::string>& arguments,
                                    const std::vector<TensorInfo>& declared) {
  const std::vector<std::optional<Tensor>> given = read_inputs(arguments, declared);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i] && declared[i].dtype != DType::Optional) {
      fail(ErrorKind::InvalidInput, "input {} is missing: give {} with --input {}=FILE.npy", quote(declared[i].name),
           format_type(declared[i]), printable(declared[i].name));
    }
    inputs.push_back(given[i].value_or(absent_value()));
  }
  return inputs;
}

// Without the outputs whose types only loading tells.
Signature declared_signature(const std::string& path) {
  const onnx::Model file = onnx::read_file(path_of(path));
  Signature signature{.inputs = file.signature.inputs};
  for (size_t i = 0; i < file.signature.outputs.size(); ++i) {
    if (std::ranges::count(file.untyped_outputs, i) == 0) signature.outputs.push_back(file.signature.outputs[i]);
  }
  return signature;
}

}  // namespace

int run(const RunOptions& options) {
  // A mistake in the files shows before the wait for a GPU and its kernels.
  const Signature signature = declared_signature(options.model);
  for (const TensorInfo& input : signature.inputs) check_fits_npy("input", input);
  for (const TensorInfo& output : signature.outputs) check_fits_npy("output", output);
  const std::vector<Tensor> inputs = read_all_inputs(options.inputs, signature.inputs);

  const laneway::Runtime runtime(options.settings.for_runtime());
  const laneway::Model model = runtime.load(path_of(options.model), options.settings.for_model());
  const std::vector<TensorInfo>& declared = model.handle()->model.signature().outputs;
  for (const TensorInfo& output : declared) check_fits_npy("output", output);
  const std::vector<Tensor> outputs = share(model.run(lend(signature.inputs, inputs)));

  const std::vector<std::string> names = names_of(declared);
  const std::vector<std::filesystem::path> paths = write_outputs(path_of(options.output_folder), names, outputs);
  for (size_t i = 0; i < paths.size(); ++i) {
    print_line(text("{}: {}{}", printable(names[i]), format_type(outputs[i]),
                    paths[i].empty() ? "" : " -> " + paths[i].string()));
  }
  return 0;
}

}  // namespace lw::cli
