#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace lw::plugin {

// A model's external data, in a temporary folder that only this user may read. It goes with this object.
class DataFile {
 public:
  DataFile();
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;
  ~DataFile();

  std::string folder() const { return folder_.string(); }
  static std::string name() { return "weights"; }

  // Gives their offset.
  uint64_t append(const void* data, size_t bytes);

 private:
  std::filesystem::path folder_;
  std::ofstream file_;
  uint64_t size_ = 0;
};

}  // namespace lw::plugin
