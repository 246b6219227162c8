#include "ort_plugin/data_file.h"

#include <random>
#include <utility>

#include "base/error.h"

namespace lw::plugin {

DataFile::DataFile() {
  namespace fs = std::filesystem;
  do {
    folder_ = fs::temp_directory_path() / text("laneway-weights-{:x}", std::random_device()());
  } while (!fs::create_directory(folder_));
  fs::permissions(folder_, fs::perms::owner_all);
  file_.open(folder_ / name(), std::ios::binary);
}

DataFile::~DataFile() {
  file_.close();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

uint64_t DataFile::append(const void* data, size_t bytes) {
  if (!file_.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes)).flush()) {
    fail(ErrorKind::File, "cannot write a large model's weights to {}; set TMPDIR to a folder with room for them",
         printable(folder()));
  }
  return std::exchange(size_, size_ + bytes);
}

}  // namespace lw::plugin
