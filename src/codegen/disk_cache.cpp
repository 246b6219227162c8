#include "codegen/disk_cache.h"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <vector>

#include "base/byte_size.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "base/paths.h"
#include "base/private_files.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKeyLength = 32;
constexpr std::string_view kExtension = ".laneway";
constexpr uint64_t kBlockBytes = 4096;

// Each writer appends a byte to it for each block that it writes. Appends are atomic, so its size tells every process
// how full the cache may be, with no lock and no walk through the folder.
constexpr std::string_view kTally = ".laneway-tally";

uint64_t blocks_for(uint64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

// An entry, of whichever version, or what a writer that was killed has left of one. Other programs name files by hashes
// too, hence the extension.
bool is_ours(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kKeyLength && name.substr(kKeyLength).starts_with(kExtension);
}

// Gives the new count, or nothing if there is no tally to add to.
std::optional<uint64_t> add_to_tally(const fs::path& tally, uint64_t blocks) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(tally, error))) return std::nullopt;
  std::ofstream file(tally, std::ios::app | std::ios::binary);
  if (!(file << std::string(blocks, '.') << std::flush)) return std::nullopt;
  const uint64_t count = fs::file_size(tally, error);
  return error ? std::nullopt : std::optional(count);
}

struct Candidate {
  fs::path path;
  fs::file_time_type last_use;
  uint64_t blocks = 0;
};

// Newest first. File times are coarse and clocks differ, so the entry just `written` leads whatever its own says.
std::vector<Candidate> list_candidates(const fs::path& folder, const fs::path& written) {
  std::vector<Candidate> found;
  std::error_code error;
  for (const fs::path& file : list_folder(folder, error)) {
    std::error_code gone;
    if (!is_ours(file.filename().string()) || fs::is_symlink(file, gone)) continue;
    const uint64_t bytes = fs::file_size(file, gone);
    if (gone) continue;
    const fs::file_time_type last_use = file == written ? fs::file_time_type::max() : fs::last_write_time(file, gone);
    if (!gone) found.push_back({file, last_use, blocks_for(bytes)});
  }
  std::ranges::sort(found, std::ranges::greater(), &Candidate::last_use);
  return found;
}

// Keeps the newest entries that fit in `room` blocks, and counts them.
void evict(const fs::path& folder, const fs::path& written, uint64_t room) {
  // With an empty tally, other writers do not start the same work. What they add meanwhile is at worst counted twice.
  try {
    write_file_atomically(folder / kTally, "");
  } catch (const Error& error) {
    log(LogLevel::Debug, error.what());  // every write then counts anew
  }
  uint64_t kept = 0;
  bool is_full = false;
  for (const Candidate& file : list_candidates(folder, written)) {
    is_full = is_full || kept + file.blocks > room;
    std::error_code ignored;
    if (is_full) {
      fs::remove(file.path, ignored);
    } else {
      kept += file.blocks;
    }
  }
  add_to_tally(folder / kTally, kept);
}

void warn_once(std::atomic_flag& has_warned, const std::string& message) {
  if (!has_warned.test_and_set()) log(LogLevel::Warning, message);
}

// Entries are code that the GPU runs.
bool is_usable(const fs::path& folder) {
  if (folder.empty()) return false;
  const std::string risk = who_else_can_write(folder);
  if (risk.empty()) return true;
  static std::atomic_flag has_warned;
  warn_once(has_warned, text("the cache folder {} {}, so it is not used and kernels are compiled at each start; set "
                             "LANEWAY_CACHE_DIR to a new folder, which may be inside it",
                             printable(folder.string()), risk));
  return false;
}

}  // namespace

std::string cache_key(std::initializer_list<std::string_view> parts) {
  std::string all;
  for (const std::string_view part : parts) all.append(std::to_string(part.size())).append(":").append(part);
  return digest(std::as_bytes(std::span(all)));
}

DiskCache DiskCache::from_environment() {
  DiskCache cache;
  if (const auto named = environment("LANEWAY_CACHE_DIR")) {
    cache.folder = lw::path_of(*named);
  } else if (const fs::path user = user_cache_folder(); !user.empty()) {
    cache.folder = user / "laneway";
  }
  if (const auto written = environment("LANEWAY_CACHE_SIZE")) {
    static std::atomic_flag has_warned;
    try {
      cache.limit = parse_byte_size(*written, "LANEWAY_CACHE_SIZE");
    } catch (const Error& error) {
      warn_once(has_warned, text("{}; using {}", error.what(), format_bytes(cache.limit)));
    }
  }
  return cache;
}

fs::path DiskCache::path_of(const std::string& key) const { return folder / (key + std::string(kExtension)); }

// An entry is a checksum over its key and contents, then the contents.
std::optional<std::string> DiskCache::read(const std::string& key) const {
  std::optional<std::string> entry = is_usable(folder) ? read_private_file(path_of(key), limit) : std::nullopt;
  if (!entry || entry->size() < kKeyLength) return std::nullopt;
  if (!entry->starts_with(cache_key({key, std::string_view(*entry).substr(kKeyLength)}))) return std::nullopt;
  // Most file systems keep no true time of access.
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return entry->substr(kKeyLength);
}

void DiskCache::write(const std::string& key, std::string_view contents) const {
  const uint64_t most_blocks = limit / kBlockBytes;
  const uint64_t room = most_blocks - most_blocks / 4;
  const uint64_t blocks = blocks_for(kKeyLength + contents.size());
  if (blocks > room || !is_usable(folder)) return;
  try {
    write_file_atomically(path_of(key), cache_key({key, contents}).append(contents));
    const std::optional<uint64_t> used = add_to_tally(folder / kTally, blocks);
    if (!used || *used > most_blocks) evict(folder, path_of(key), room);
  } catch (const Error& error) {
    static std::atomic_flag has_warned;
    warn_once(has_warned, text("{}; kernels will be compiled again next time, unless LANEWAY_CACHE_DIR names a folder "
                               "that can be written",
                               error.what()));
  }
}

}  // namespace lw::codegen
