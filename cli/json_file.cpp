#include "cli/json_file.h"

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/paths.h"

namespace lw::cli {

void check_json_path(const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return;
  std::error_code ignored;
  if (fs::is_directory(path_of(path), ignored) ||
      !fs::is_directory(fs::absolute(path_of(path)).parent_path(), ignored)) {
    fail(ErrorKind::File, "cannot write {}: expected a file in a folder that exists", printable(path));
  }
}

void write_json(const std::string& path, const std::string& json) {
  std::ofstream file(path_of(path));
  if (file) file << json << '\n' << std::flush;
  if (!file) fail(ErrorKind::File, "cannot write {}: {}", printable(path), std::generic_category().message(errno));
}

}  // namespace lw::cli
