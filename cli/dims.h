// Free dimensions, as --dim names them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lw::cli {

struct Dim {
  int64_t low = 0;
  int64_t high = 0;
  bool is_range = false;  // it was written as LOW:HIGH
};

using Dims = std::map<std::string, Dim>;

// The file's name for a free axis or, where that is missing or a placeholder such as "?", INPUT.shape[AXIS].
std::string name_of_axis(const TensorInfo& input, size_t axis);

// Reads each NAME=SIZE or NAME=LOW:HIGH. Throws for a name that none of the models' inputs has.
Dims parse_dims(const std::vector<std::string>& arguments, std::span<const Signature> models);

}  // namespace lw::cli
