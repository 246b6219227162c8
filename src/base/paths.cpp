#include "base/paths.h"

#include <sstream>

#include "base/os.h"
#include "base/platform.h"

namespace lw {

std::vector<std::filesystem::path> folders_on_path() {
  std::vector<std::filesystem::path> folders;
  std::istringstream entries(environment("PATH").value_or(""));
  for (std::string entry; std::getline(entries, entry, kOnWindows ? ';' : ':');) {
    if (kOnWindows) std::erase(entry, '"');
    if (std::filesystem::path folder = path_of(entry); folder.is_absolute()) folders.push_back(std::move(folder));
  }
  return folders;
}

}  // namespace lw
