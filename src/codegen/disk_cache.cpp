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

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKeyLength = 32;
constexpr uint64_t kBlockBytes = 4096;

// Each writer appends a byte to it for each block that it writes. Appends are atomic, so its size tells every process
// how full the cache may be, with no lock and no walk through the folder.
constexpr std::string_view kTally = ".laneway-tally";

uint64_t blocks_for(uint64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

bool is_key(std::string_view word) {
  return word.size() == kKeyLength && word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// An entry is a checksum over its key and contents, then the contents. Nothing for any other file.
std::optional<std::string> contents_of(const fs::path& path) {
  try {
    const FileBytes file = map_file(path);
    const std::string_view entry(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
    const std::string_view checksum = entry.substr(0, kKeyLength);
    if (is_key(checksum) && checksum == cache_key({path.filename().string(), entry.substr(kKeyLength)})) {
      return std::string(entry.substr(kKeyLength));
    }
  } catch (const Error& error) {
    log(LogLevel::Debug, error.what());
  }
  return std::nullopt;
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

// The files that are named as entries are, newest first.
std::vector<Candidate> list_candidates(const fs::path& folder) {
  std::vector<Candidate> found;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    std::error_code gone;
    if (!is_key(file->path().filename().string()) || file->is_symlink(gone)) continue;
    const uint64_t bytes = file->file_size(gone);
    if (gone) continue;
    const fs::file_time_type last_use = file->last_write_time(gone);
    if (!gone) found.push_back({file->path(), last_use, blocks_for(bytes)});
  }
  std::ranges::sort(found, std::ranges::greater(), &Candidate::last_use);
  return found;
}

// Keeps the newest entries that fit in `room` blocks, and counts them.
void evict(const fs::path& folder, uint64_t room) {
  // With an empty tally, other writers do not start the same work. What they add meanwhile is at worst counted twice.
  write_file_atomically(folder / kTally, "");
  uint64_t kept = 0;
  bool is_full = false;
  for (const Candidate& file : list_candidates(folder)) {
    if (!is_full && kept + file.blocks <= room) {
      kept += file.blocks;
    } else if (contents_of(file.path)) {  // other programs name files by hashes too
      is_full = true;
      std::error_code ignored;
      fs::remove(file.path, ignored);
    }
  }
  add_to_tally(folder / kTally, kept);
}

void warn_once(std::atomic_flag& has_warned, const std::string& message) {
  if (!has_warned.test_and_set()) log(LogLevel::Warning, message);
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
    cache.folder = *named;
  } else if (const fs::path user = user_cache_folder(); !user.empty()) {
    cache.folder = user / "laneway";
  }
  if (const auto written = environment("LANEWAY_CACHE_SIZE")) {
    static std::atomic_flag has_warned;
    const std::optional<uint64_t> size = parse_byte_size(*written);
    cache.limit = size.value_or(cache.limit);
    if (!size) {
      warn_once(has_warned, text("LANEWAY_CACHE_SIZE: expected a size such as 512MiB, got {}; using {}",
                                 quote(*written), format_bytes(cache.limit)));
    }
  }
  return cache;
}

std::optional<std::string> DiskCache::read(const std::string& key) const {
  std::error_code ignored;
  if (folder.empty() || !fs::exists(folder / key, ignored)) return std::nullopt;
  std::optional<std::string> contents = contents_of(folder / key);
  // Most file systems keep no true time of access.
  if (contents) fs::last_write_time(folder / key, fs::file_time_type::clock::now(), ignored);
  return contents;
}

void DiskCache::write(const std::string& key, std::string_view contents) const {
  const uint64_t most_blocks = limit / kBlockBytes;
  const uint64_t room = most_blocks - most_blocks / 4;
  const uint64_t blocks = blocks_for(kKeyLength + contents.size());
  if (folder.empty() || blocks > room) return;
  try {
    write_file_atomically(folder / key, cache_key({key, contents}).append(contents));
    const std::optional<uint64_t> used = add_to_tally(folder / kTally, blocks);
    if (!used || *used > most_blocks) evict(folder, room);
  } catch (const Error& error) {
    static std::atomic_flag has_warned;
    warn_once(has_warned, text("{}; kernels will be compiled again next time, unless LANEWAY_CACHE_DIR names a folder "
                               "that can be written",
                               error.what()));
  }
}

}  // namespace lw::codegen
