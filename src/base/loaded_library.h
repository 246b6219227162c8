#pragma once

#include <filesystem>
#include <string>

namespace lw {

// The file of the shared library that the process has loaded under this name; empty if there is none.
std::filesystem::path find_loaded_library(const std::string& name);

}  // namespace lw
