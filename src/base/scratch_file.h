#pragma once

#include <fstream>
#include <mutex>

#include "base/file_reader.h"

namespace lw {

// A temporary file without a name, for bytes that the system may keep in its page cache or on disk. Safe from any
// thread. Errors are of the kind File.
class ScratchFile {
 public:
  ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  // Gives the offset.
  uint64_t append(std::span<const std::byte> bytes);

  // Fills `into`.
  void read(uint64_t offset, std::span<std::byte> into) const;

 private:
  const std::filesystem::path path_;
  const FileReader reader_;
  std::mutex mutex_;  // guards what follows
  std::ofstream writer_;
  uint64_t size_ = 0;
};

}  // namespace lw
