#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace lw {

// A file whose name starts with `file_prefix`, in the folder `package` of an installed wheel. It looks in the active
// environment, a .venv beside or above `binary_folder`, then the Pythons on PATH, and runs no Python.
std::optional<std::filesystem::path> find_in_python_environments(const std::filesystem::path& binary_folder,
                                                                 const std::filesystem::path& package,
                                                                 std::string_view file_prefix);

}  // namespace lw
