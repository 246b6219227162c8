#include "base/scratch_file.h"

#include <random>
#include <utility>

#include "base/error.h"
#include "base/os.h"

namespace lw {
namespace {

std::filesystem::path create_private_file() {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  if (error) fail(ErrorKind::File, "there is no folder for temporary files: {}; set TMPDIR", error.message());
  std::random_device random;
  std::filesystem::path path = folder / text("laneway-{:08x}{:08x}", random(), random());
  write_file_atomically(path, "");
  return path;
}

void remove_name(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
}

}  // namespace

ScratchFile::ScratchFile()
    : path_(create_private_file()), reader_(path_), writer_(path_, std::ios::binary | std::ios::app) {
  remove_name(path_);
}

// Windows removes no file that is open for writing.
ScratchFile::~ScratchFile() {
  writer_.close();
  remove_name(path_);
}

uint64_t ScratchFile::append(std::span<const std::byte> bytes) {
  const std::lock_guard lock(mutex_);
  if (!writer_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush()) {
    fail(ErrorKind::File, "cannot write {} to a temporary file in {}; free some room there, or set TMPDIR",
         format_bytes(size_ + bytes.size()), printable(path_.parent_path().string()));
  }
  return std::exchange(size_, size_ + bytes.size());
}

void ScratchFile::read(uint64_t offset, std::span<std::byte> into) const {
  for (size_t done = 0; done < into.size();) {
    const size_t count = reader_.read(offset + done, into.subspan(done));
    if (count == 0)
      fail(ErrorKind::File, "a temporary file in {} was cut short", printable(path_.parent_path().string()));
    done += count;
  }
}

}  // namespace lw
