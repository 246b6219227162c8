// Files that only this user may write. What they hold can be trusted as the program itself is.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace lw {

// Why someone other than this user and the administrator could write there, such as "belongs to another user". Empty
// if nobody could, or nothing is there.
std::string who_else_can_write(const std::filesystem::path& path);

// As in /tmp, or if it cannot be told. A group that shares a folder does not count, but on Windows it does.
bool anyone_can_write(const std::filesystem::path& path);

// Nothing unless it is a regular file of at most `most_bytes`, no link, and nobody else can write it. Unlike a mapping,
// the copy survives the file's being cut short.
std::optional<std::string> read_private_file(const std::filesystem::path& path, size_t most_bytes);

}  // namespace lw
