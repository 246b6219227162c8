#pragma once

#include <filesystem>
#include <string>

namespace lw::server {

// All of a small file, without a byte-order mark. Throws a File error.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace lw::server
