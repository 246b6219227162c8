// Compiled kernels and tuning results, in LANEWAY_CACHE_DIR or the user's cache folder. It is disposable: an entry
// that is missing or damaged is a miss, and a folder that cannot be written costs time only. So does one that
// others can write, which is not trusted.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace lw::codegen {

// 32 hexadecimal digits. The parts must cover all that shapes the entry.
std::string cache_key(std::initializer_list<std::string_view> parts);

// Safe from any thread, and beside other processes. When the entries pass the limit, the least recently used go, until
// three quarters of it are in use. Other files in the folder are left alone.
struct DiskCache {
  // From LANEWAY_CACHE_DIR and LANEWAY_CACHE_SIZE.
  static DiskCache from_environment();

  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, std::string_view contents) const;
  std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path folder;         // empty for no cache
  uint64_t limit = uint64_t{1} << 30U;  // in bytes; an entry counts in whole blocks of 4 KiB
};

inline std::optional<std::string> read_cache(const std::string& key) { return DiskCache::from_environment().read(key); }

inline void write_cache(const std::string& key, std::string_view contents) {
  DiskCache::from_environment().write(key, contents);
}

}  // namespace lw::codegen
