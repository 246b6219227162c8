#include "cli/arguments.h"

#include <algorithm>
#include <array>

#include "base/decimal.h"
#include "base/os.h"
#include "base/paths.h"
#include "base/values.h"
#include "cli/npy.h"
#include "runtime/options.h"

namespace lw::cli {
namespace {

bool fits(const Tensor& tensor, const TensorInfo& info) {
  const auto size_fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
  return tensor.dtype == info.dtype && (!info.has_shape || std::ranges::equal(tensor.shape, info.shape, size_fits));
}

// Most shells leave the tilde in --input NAME=~/FILE as it is.
std::string expand_home(const std::string& path) {
  const std::optional<std::string> home = environment("HOME");
  return home && path.starts_with("~/") ? *home + path.substr(1) : path;
}

}  // namespace

Precision parse_precision(const std::string& name) {
  return parse_model_options(std::array{Option{"precision", name}}).precision;
}

Assignment parse_assignment(const std::string& argument, const std::vector<std::string>& names, std::string_view usage,
                            std::string_view noun) {
  const size_t first = argument.find('=');
  if (first == std::string::npos || argument.ends_with('=')) {
    fail(ErrorKind::InvalidArgument, "expected {}, got {}", usage, quote(argument));
  }
  for (size_t end = argument.rfind('='); end != std::string::npos && end > 0; end = argument.rfind('=', end - 1)) {
    const std::string written = argument.substr(0, end);
    auto name = std::ranges::find(names, written);
    if (name == names.end()) name = std::ranges::find(names, trim_spaces(written));
    if (name != names.end()) return {static_cast<size_t>(name - names.begin()), argument.substr(end + 1)};
  }
  fail(ErrorKind::InvalidInput, "the model has no {} {}; it has {}", noun, quote(argument.substr(0, first)),
       names.empty() ? "none" : join(names, ", ", quote));
}

std::vector<std::optional<Tensor>> read_inputs(const std::vector<std::string>& arguments,
                                               const std::vector<TensorInfo>& declared) {
  const std::vector<std::string> names = names_of(declared);
  std::vector<std::optional<Tensor>> inputs(declared.size());
  for (const std::string& argument : arguments) {
    const auto [index, path] = parse_assignment(argument, names, "--input NAME=FILE.npy", "input");
    if (inputs[index]) fail(ErrorKind::InvalidInput, "input {} is given twice", quote(names[index]));
    Tensor tensor = read_npy(path_of(expand_home(path)));
    if (!fits(tensor, when_present(declared[index]))) {
      fail(ErrorKind::InvalidInput, "input {}: expected {}, got {} from {}", quote(names[index]),
           format_type(declared[index]), format_type(tensor), printable(path));
    }
    inputs[index] = std::move(tensor);
  }
  return inputs;
}

std::vector<std::string> names_of(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  return names;
}

}  // namespace lw::cli
