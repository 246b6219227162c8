#include "codegen/disk_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <atomic>

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"

namespace lw::codegen {
namespace {

constexpr size_t kKeyLength = 32;

std::filesystem::path cache_folder() {
  if (const auto folder = environment("LANEWAY_CACHE_DIR")) return *folder;
  const std::filesystem::path user = user_cache_folder();
  return user.empty() ? user : user / "laneway";
}

}  // namespace

std::string cache_key(std::initializer_list<std::string_view> parts) {
  std::string all;
  for (const std::string_view part : parts) all.append(std::to_string(part.size())).append(":").append(part);
  const XXH128_hash_t hash = XXH3_128bits(all.data(), all.size());
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

// An entry is a checksum over its key and contents, then the contents.
std::optional<std::string> read_cache(const std::string& key) {
  const std::filesystem::path folder = cache_folder();
  std::error_code ignored;
  if (folder.empty() || !std::filesystem::exists(folder / key, ignored)) return std::nullopt;
  try {
    const FileBytes file = map_file(folder / key);
    const std::string_view entry(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
    if (entry.size() >= kKeyLength && entry.starts_with(cache_key({key, entry.substr(kKeyLength)}))) {
      return std::string(entry.substr(kKeyLength));
    }
  } catch (const Error& error) {
    log(LogLevel::Debug, error.what());
  }
  return std::nullopt;
}

void write_cache(const std::string& key, std::string_view contents) {
  static std::atomic<bool> has_warned = false;
  const std::filesystem::path folder = cache_folder();
  if (folder.empty()) return;
  try {
    write_file_atomically(folder / key, cache_key({key, contents}).append(contents));
  } catch (const Error& error) {
    if (has_warned.exchange(true)) return;
    log(LogLevel::Warning, text("{}; kernels will be compiled again next time, unless LANEWAY_CACHE_DIR names a folder "
                                "that can be written",
                                error.what()));
  }
}

}  // namespace lw::codegen
