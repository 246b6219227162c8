#pragma once

#include <gtest/gtest.h>

#include "codegen/disk_cache.h"
#include "support/system.h"

namespace lw::codegen {

constexpr uint64_t kBlock = 4096;

// It has room for eight small entries.
class DiskCacheTest : public testing::Test {
 protected:
  static std::string key(uint32_t number) { return cache_key({std::to_string(number)}); }
  std::filesystem::path file(uint32_t number) const { return cache_.path_of(key(number)); }

  static void age(const std::filesystem::path& path, int64_t hours) {
    std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now() - std::chrono::hours(hours));
  }

  // Entries 0 to count - 1, of which 0 is the oldest.
  void fill(uint32_t count) const {
    for (uint32_t i = 0; i < count; ++i) {
      cache_.write(key(i), "contents");
      age(file(i), 100 - i);
    }
  }

  std::vector<uint32_t> present(uint32_t below) const {
    std::vector<uint32_t> numbers;
    for (uint32_t i = 0; i < below; ++i) {
      if (std::filesystem::exists(file(i))) numbers.push_back(i);
    }
    return numbers;
  }

  laneway::test::TemporaryFolder folder_;
  DiskCache cache_{folder_.path(), 8 * kBlock};
};

}  // namespace lw::codegen
