#pragma once

#include <filesystem>
#include <optional>

#include "base/os.h"

namespace lw::cli {

// A file that comes with the command: beside it in a build, and in the folder of libraries once installed.
inline std::optional<std::filesystem::path> find_companion(const char* name) {
  for (const char* folder : {".", "../lib", "../lib64"}) {
    std::filesystem::path path = (module_folder() / folder / name).lexically_normal();
    if (std::filesystem::exists(path)) return path;
  }
  return std::nullopt;
}

}  // namespace lw::cli
