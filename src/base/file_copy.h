// Files are copied and never mapped: a mapping shows what others write later, and faults once the file shrinks.
#pragma once

#include <string>

#include "base/error.h"
#include "base/file_reader.h"

namespace lw {

// Read-only bytes, for as long as `owner` lives.
struct FileCopy {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  std::string digest;
  FileVersion version;

  std::string_view contents() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
};

struct FileChanged : Error {
  explicit FileChanged(const std::filesystem::path& path);
};

// One whole version of a file. These throw FileChanged, or another File error.
FileCopy copy_of_file(const FileReader& file);
inline FileCopy copy_of_file(const std::filesystem::path& path) { return copy_of_file(FileReader(path)); }

// Of a file that the caller has in memory.
FileCopy copy_of_bytes(std::span<const std::byte> bytes);

}  // namespace lw
