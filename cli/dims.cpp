#include "cli/dims.h"

#include <algorithm>
#include <cctype>

#include "base/decimal.h"
#include "cli/arguments.h"

namespace lw::cli {
namespace {

std::vector<std::string> free_names(std::span<const Signature> models) {
  std::vector<std::string> names;
  for (const Signature& model : models) {
    for (const TensorInfo& input : model.inputs) {
      for (size_t axis = 0; axis < input.shape.size(); ++axis) {
        if (input.shape[axis] >= 0) continue;
        const std::string name = name_of_axis(input, axis);
        if (std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
  }
  return names;
}

int64_t parse_size(std::string_view digits, const std::string& argument) {
  const int64_t size = parse_integer<int64_t>(trim_spaces(digits)).value_or(0);
  if (size < 1) fail(ErrorKind::InvalidArgument, "--dim {}: expected a whole number above 0", printable(argument));
  return size;
}

Dim parse_dim(std::string_view value, const std::string& argument) {
  const size_t colon = value.find(':');
  const int64_t low = parse_size(value.substr(0, colon), argument);
  if (colon == std::string_view::npos) return {low, low, false};
  const int64_t high = parse_size(value.substr(colon + 1), argument);
  if (high < low) fail(ErrorKind::InvalidArgument, "--dim {}: expected the lower size first", printable(argument));
  return {low, high, true};
}

}  // namespace

std::string name_of_axis(const TensorInfo& input, size_t axis) {
  const std::string& name = input.dim_names[axis];
  const bool is_word = !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_');
  return is_word && name != "None" ? name : text("{}.shape[{}]", input.name, axis);
}

Dims parse_dims(const std::vector<std::string>& arguments, std::span<const Signature> models) {
  const std::vector<std::string> names = free_names(models);
  Dims dims;
  for (const std::string& argument : arguments) {
    const auto [index, value] = parse_assignment(argument, names, "--dim NAME=SIZE", "free dimension");
    if (!dims.emplace(names[index], parse_dim(value, argument)).second) {
      fail(ErrorKind::InvalidArgument, "--dim {} is given twice", printable(names[index]));
    }
  }
  return dims;
}

}  // namespace lw::cli
