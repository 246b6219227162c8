// What std::filesystem gets wrong, mostly on Windows, or does not know.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lw {

// Text must become a path only through this: on Windows, GCC 12 takes each byte for a letter. The way back is
// path.string(), which gives UTF-8.
std::filesystem::path path_of(std::string_view utf8);

// The absolute path with every link followed, which std::filesystem::canonical does not do on Windows.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

// The paths of a folder's entries, in no order. libstdc++'s directory_iterator ends the process when memory runs out.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder, std::error_code& error);

// Equal for two names that the system takes for one file.
std::string file_name_key(std::string_view name);

// Whether a file of this name would be a device in every folder, as "con.npy" is on Windows.
bool names_a_device(std::string_view name);

// The absolute folders in PATH.
std::vector<std::filesystem::path> folders_on_path();

}  // namespace lw
