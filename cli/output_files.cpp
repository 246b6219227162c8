#include "cli/output_files.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <set>

#include "base/paths.h"
#include "cli/npy.h"

namespace lw::cli {
namespace {

namespace fs = std::filesystem;

std::string safe_stem(std::string name) {
  constexpr size_t kLongestStem = 200;
  constexpr std::string_view kReserved = "/\\:*?\"<>|\x7F";  // by some file system
  if (name.size() > kLongestStem) {
    size_t length = kLongestStem;
    while (length > 0 && (static_cast<unsigned char>(name[length]) & 0xC0U) == 0x80U) --length;  // a whole UTF-8 letter
    name.resize(length);
  }
  for (char& letter : name) {
    if (static_cast<unsigned char>(letter) < ' ' || kReserved.find(letter) != std::string_view::npos) letter = '_';
  }
  if (name.empty() || name.starts_with('.')) name.replace(0, 1, "_");
  return names_a_device(name) ? '_' + name : name;
}

[[noreturn]] void fail_to_write(const fs::path& path, const std::error_code& error) {
  fail(ErrorKind::File, "cannot write {}: {}", printable(path.string()), error.message());
}

// Files under temporary names, removed unless they have been renamed.
class Drafts {
 public:
  Drafts() = default;
  Drafts(const Drafts&) = delete;
  Drafts& operator=(const Drafts&) = delete;
  ~Drafts() {
    std::error_code ignored;
    for (const auto& [draft, path] : files_) fs::remove(draft, ignored);
  }

  void write(const fs::path& path, const Tensor& tensor) {
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) fail_to_write(path, std::make_error_code(std::errc::is_a_directory));
    files_.emplace_back(path.parent_path() / path_of(text(".{}.{:08x}", path.filename().string(), random_())), path);
    std::ofstream stream(files_.back().first, std::ios::binary);
    if (stream) write_npy(stream, tensor);
    if (stream) stream.close();
    if (!stream) fail_to_write(path, {errno, std::generic_category()});
  }

  void publish() const {
    for (const auto& [draft, path] : files_) {
      std::error_code error;
      fs::rename(draft, path, error);
      if (error) fail_to_write(path, error);
    }
  }

 private:
  std::random_device random_;
  std::vector<std::pair<fs::path, fs::path>> files_;
};

}  // namespace

std::vector<std::string> output_file_names(const std::vector<std::string>& tensor_names) {
  std::vector<std::string> files(tensor_names.size());
  std::set<std::string> taken;
  // Names that are safe as they are choose first.
  for (const bool unchanged : {true, false}) {
    for (size_t i = 0; i < files.size(); ++i) {
      const std::string stem = safe_stem(tensor_names[i]);
      if ((stem == tensor_names[i]) != unchanged) continue;
      files[i] = stem + ".npy";
      for (int suffix = 2; !taken.insert(file_name_key(files[i])).second; ++suffix)
        files[i] = text("{}-{}.npy", stem, suffix);
    }
  }
  return files;
}

std::vector<fs::path> write_outputs(const fs::path& folder, const std::vector<std::string>& tensor_names,
                                    const std::vector<Tensor>& tensors) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorKind::File, "cannot create the folder {}: {}", quote(folder.string()), error.message());

  std::vector<fs::path> paths;
  for (const std::string& file : output_file_names(tensor_names)) paths.push_back(folder / path_of(file));
  Drafts drafts;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (tensors[i].dtype != DType::Optional) drafts.write(paths[i], tensors[i]);
  }
  drafts.publish();
  for (size_t i = 0; i < paths.size(); ++i) {
    if (tensors[i].dtype != DType::Optional) continue;
    // An earlier run's file would pass for this one's.
    if (!fs::is_directory(paths[i], error)) fs::remove(paths[i], error);
    paths[i].clear();
  }
  return paths;
}

}  // namespace lw::cli
