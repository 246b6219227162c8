#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output_files.h"
#include "cli/public_tensors.h"
#include "onnx/model.h"

namespace lw::cli {
namespace {

std::vector<Tensor> read_all_inputs(const std::vector<std::string>& arguments,
                                    const std::vector<TensorInfo>& declared) {
  const std::vector<std::optional<Tensor>> given = read_inputs(arguments, declared);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i]) {
      fail(ErrorKind::InvalidInput, "input {} is missing: give {} with --input {}=FILE.npy", quote(declared[i].name),
           format_type(declared[i]), printable(declared[i].name));
    }
    inputs.push_back(*given[i]);
  }
  return inputs;
}

}  // namespace

int run(const RunOptions& options) {
  // A mistake in the files shows before the wait for a GPU and its kernels.
  const Signature signature = onnx::read_file(options.model).signature;
  const std::vector<Tensor> inputs = read_all_inputs(options.inputs, signature.inputs);

  const laneway::Runtime runtime(options.settings.for_runtime());
  const laneway::Model model = runtime.load(options.model, options.settings.for_model());
  const std::vector<Tensor> outputs = share(model.run(lend(signature.inputs, inputs)));

  const std::vector<std::string> names = names_of(signature.outputs);
  const std::vector<std::filesystem::path> paths = write_outputs(options.output_folder, names, outputs);
  for (size_t i = 0; i < paths.size(); ++i) {
    print_line(text("{}: {} -> {}", printable(names[i]), format_type(outputs[i]), paths[i].string()));
  }
  return 0;
}

}  // namespace lw::cli
