// The values of options that several subcommands share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/precision.h"
#include "base/tensor.h"

namespace lw::cli {

Precision parse_precision(const std::string& name);

struct Assignment {
  size_t index = 0;  // of the name
  std::string value;
};

// Splits NAME=VALUE, where both may hold "=". For errors, `usage` is like "--dim NAME=SIZE" and `noun` is what the
// model's `names` name.
Assignment parse_assignment(const std::string& argument, const std::vector<std::string>& names, std::string_view usage,
                            std::string_view noun);

// Reads each NAME=FILE.npy, and checks it against the model's input. Gives one entry for each of `declared`.
std::vector<std::optional<Tensor>> read_inputs(const std::vector<std::string>& arguments,
                                               const std::vector<TensorInfo>& declared);

std::vector<std::string> names_of(const std::vector<TensorInfo>& tensors);

}  // namespace lw::cli
