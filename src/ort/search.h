#pragma once

#include <filesystem>
#include <optional>

namespace lw::ort {

// The library in the first Python environment that has one: $VIRTUAL_ENV, $CONDA_PREFIX, a .venv in or above
// `binary_folder`, each python3 on PATH, the user's own packages. Python is not run.
std::optional<std::filesystem::path> find_in_python_environments(const std::filesystem::path& binary_folder);

}  // namespace lw::ort
