// The file of --json.
#pragma once

#include <string>

namespace lw::cli {

// Throws what would make write_json fail, so that it shows before any long work. An empty path passes.
void check_json_path(const std::string& path);

void write_json(const std::string& path, const std::string& json);

}  // namespace lw::cli
