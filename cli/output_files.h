#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lw::cli {

// For each tensor, a file name of its own that stays inside a folder. Where NAME.npy is such a name, it is that.
std::vector<std::string> output_file_names(const std::vector<std::string>& tensor_names);

// Writes every tensor or, if one fails, none. Creates the folder, and gives the files' paths. An absent
// value has no file, and an empty path.
std::vector<std::filesystem::path> write_outputs(const std::filesystem::path& folder,
                                                 const std::vector<std::string>& tensor_names,
                                                 const std::vector<Tensor>& tensors);

}  // namespace lw::cli
