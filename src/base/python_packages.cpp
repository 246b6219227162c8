#include "base/python_packages.h"

#include <algorithm>
#include <functional>
#include <sstream>
#include <vector>

#include "base/os.h"

namespace lw {
namespace {

namespace fs = std::filesystem;

// The entries of `folder` whose names start with `prefix`, in an order that does not depend on the file system.
std::vector<fs::path> entries(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) found.push_back(entry->path());
  }
  std::ranges::sort(found, std::greater{});
  return found;
}

std::optional<fs::path> find_under(const fs::path& prefix, const fs::path& package, std::string_view file_prefix) {
  for (const fs::path& python : entries(prefix / "lib", "python3")) {
    for (const char* packages : {"site-packages", "dist-packages"}) {
      const auto libraries = entries(python / packages / package, file_prefix);
      if (!libraries.empty()) return libraries.front();
    }
  }
  return std::nullopt;
}

void add_venvs_above(fs::path folder, std::vector<fs::path>& prefixes) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    // Anyone could have put a library in a folder such as /tmp.
    std::error_code error;
    const bool is_public = (fs::status(folder, error).permissions() & fs::perms::others_write) != fs::perms::none;
    if (!is_public) prefixes.push_back(folder / ".venv");
  }
}

void add_pythons_on_path(std::vector<fs::path>& prefixes) {
  std::istringstream folders(environment("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code error;
    const fs::path python = fs::path(folder) / "python3";
    const fs::path target = fs::canonical(python, error);
    if (error || python.is_relative()) continue;
    const fs::path prefix = python.parent_path().parent_path();
    // A venv's python3 is a link to its base's; Debian's pip installs under local; pyenv's python3 is a script.
    prefixes.insert(prefixes.end(), {prefix, prefix / "local", target.parent_path().parent_path()});
    for (const fs::path& version : entries(prefix / "versions", "")) prefixes.push_back(version);
  }
}

}  // namespace

std::optional<fs::path> find_in_python_environments(const fs::path& binary_folder, const fs::path& package,
                                                    std::string_view file_prefix) {
  std::vector<fs::path> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = environment(variable)) prefixes.emplace_back(*prefix);
  }
  add_venvs_above(binary_folder, prefixes);
  add_pythons_on_path(prefixes);
  if (const auto home = environment("HOME")) prefixes.push_back(fs::path(*home) / ".local");
  for (const fs::path& prefix : prefixes) {
    if (auto library = find_under(prefix, package, file_prefix)) return library;
  }
  return std::nullopt;
}

}  // namespace lw
