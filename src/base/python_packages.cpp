#include "base/python_packages.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/os.h"
#include "base/paths.h"
#include "base/platform.h"
#include "base/private_files.h"

namespace lw {
namespace {

namespace fs = std::filesystem;

// The entries of `folder` whose names start with `prefix`, in an order that does not depend on the file system.
std::vector<fs::path> entries(const fs::path& folder, std::string_view prefix) {
  std::error_code error;
  std::vector<fs::path> found = list_folder(folder, error);
  std::erase_if(found, [&](const fs::path& entry) { return !entry.filename().string().starts_with(prefix); });
  std::ranges::sort(found, std::greater{});
  return found;
}

std::vector<fs::path> package_folders_under(const fs::path& prefix) {
  if (kOnWindows) return {prefix / "Lib" / "site-packages", prefix / "site-packages"};
  std::vector<fs::path> folders;
  for (const fs::path& python : entries(prefix / "lib", "python3"))
    folders.insert(folders.end(), {python / "site-packages", python / "dist-packages"});
  return folders;
}

void add_venvs_above(fs::path folder, std::vector<fs::path>& prefixes) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    // Anyone could have put a library in a folder such as /tmp.
    if (!anyone_can_write(folder)) prefixes.push_back(folder / ".venv");
  }
}

void add_pythons_on_path(std::vector<fs::path>& prefixes) {
  for (const fs::path& folder : folders_on_path()) {
    std::error_code error;
    const fs::path python = folder / (kOnWindows ? "python.exe" : "python3");
    const fs::path target = real_path(python, error);
    if (error) continue;
    const fs::path prefix = python.parent_path().parent_path();
    if (kOnWindows) {
      prefixes.push_back(python.parent_path().filename() == "Scripts" ? prefix : folder);
      continue;
    }
    // A venv's python3 is a link to its base's; Debian's pip installs under local; pyenv's python3 is a script.
    prefixes.insert(prefixes.end(), {prefix, prefix / "local", target.parent_path().parent_path()});
    for (const fs::path& version : entries(prefix / "versions", "")) prefixes.push_back(version);
  }
}

// Where `pip install --user` puts packages.
void add_own_packages(std::vector<fs::path>& prefixes) {
  const auto home = environment(kOnWindows ? "APPDATA" : "HOME");
  if (!home) return;
  const auto own = kOnWindows ? entries(path_of(*home) / "Python", "Python3") : std::vector{path_of(*home) / ".local"};
  prefixes.insert(prefixes.end(), own.begin(), own.end());
}

}  // namespace

std::optional<fs::path> find_in_python_environments(const fs::path& binary_folder, const fs::path& package,
                                                    std::string_view file_prefix) {
  std::vector<fs::path> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = environment(variable)) prefixes.push_back(path_of(*prefix));
  }
  add_venvs_above(binary_folder, prefixes);
  add_pythons_on_path(prefixes);
  add_own_packages(prefixes);
  for (const fs::path& prefix : prefixes) {
    for (const fs::path& folder : package_folders_under(prefix)) {
      if (const auto files = entries(folder / package, file_prefix); !files.empty()) return files.front();
    }
  }
  return std::nullopt;
}

}  // namespace lw
