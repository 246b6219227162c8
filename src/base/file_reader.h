#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace lw {

// Writing to a file, or putting another in its place, changes this.
struct FileVersion {
  uint64_t volume = 0;
  uint64_t number = 0;
  uint64_t size = 0;
  std::chrono::system_clock::time_point written;
  bool operator==(const FileVersion&) const = default;
};

// An open regular file. Safe from any thread. Errors are of the kind File, and name the path and the cause.
class FileReader {
 public:
  explicit FileReader(std::filesystem::path path);
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;
  ~FileReader();

  const std::filesystem::path& path() const { return path_; }

  // After any write that is under way.
  FileVersion version() const;

  // Some of the bytes from `offset` on, and how many: 0 at the file's end.
  size_t read(uint64_t offset, std::span<std::byte> into) const;

 private:
  struct Native;

  std::filesystem::path path_;
  std::unique_ptr<Native> native_;
};

// Whether the system is to back memory with huge pages from now on.
void prefer_huge_pages(std::span<std::byte> memory, bool prefers);

// Gives back the pages that lie wholly inside. They stay usable, and lose their contents.
void discard_pages(std::span<std::byte> memory);

}  // namespace lw
