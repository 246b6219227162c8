#include "codegen/disk_cache.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "codegen/compiler.h"
#include "support/threads.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlock = 4096;

// It has room for eight small entries.
class DiskCacheTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string folder = fs::temp_directory_path() / "laneway-cache-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    cache_ = {folder, 8 * kBlock};
  }
  void TearDown() override { fs::remove_all(cache_.folder); }

  static std::string key(uint32_t number) { return cache_key({std::to_string(number)}); }
  fs::path file(uint32_t number) const { return cache_.folder / key(number); }

  static void age(const fs::path& path, uint32_t hours) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(hours));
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
      if (fs::exists(file(i))) numbers.push_back(i);
    }
    return numbers;
  }

  DiskCache cache_;
};

TEST_F(DiskCacheTest, ADamagedEntryIsAMiss) {
  cache_.write(key(0), "contents");
  EXPECT_EQ(cache_.read(key(0)), "contents");
  fs::resize_file(file(0), fs::file_size(file(0)) - 1);
  EXPECT_EQ(cache_.read(key(0)), std::nullopt);
  std::ofstream(file(0)).flush();
  EXPECT_EQ(cache_.read(key(0)), std::nullopt);
}

TEST_F(DiskCacheTest, KeysKeepPartsAndTargetsApart) {
  EXPECT_NE(cache_key({"ab", "c"}), cache_key({"a", "bc"}));
  const Target hopper{90, 90};
  EXPECT_NE(kernel_key("source", hopper), kernel_key("source", hopper.oldest_paths()));
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedGoFirst) {
  fill(8);
  EXPECT_EQ(present(9).size(), 8);
  EXPECT_EQ(cache_.read(key(1)), "contents");
  cache_.write(key(8), "contents");
  EXPECT_EQ(present(9), (std::vector<uint32_t>{1, 4, 5, 6, 7, 8}));
}

TEST_F(DiskCacheTest, WritingAnEntryAgainDoesNotCrowdOthersOut) {
  fill(4);
  for (int i = 0; i < 20; ++i) cache_.write(key(3), "contents");
  EXPECT_EQ(present(4).size(), 4);
}

TEST_F(DiskCacheTest, AnEntryThatIsTooLargeIsNotKept) {
  fill(2);
  cache_.write(key(2), std::string(7 * kBlock, 'x'));
  EXPECT_EQ(present(3), (std::vector<uint32_t>{0, 1}));
}

TEST_F(DiskCacheTest, CountsAgainWhenItsTallyIsLost) {
  fill(8);
  ASSERT_TRUE(fs::remove(cache_.folder / ".laneway-tally"));
  cache_.write(key(8), "contents");
  EXPECT_EQ(present(9), (std::vector<uint32_t>{3, 4, 5, 6, 7, 8}));
}

TEST_F(DiskCacheTest, LeavesOtherFilesAlone) {
  fill(8);
  const std::vector<fs::path> others{cache_.folder / "notes.txt", file(100), file(101), file(102) / key(0)};
  fs::copy_file(file(0), others[0]);
  std::ofstream(others[1]) << std::string(20 * kBlock, 'a');
  fs::copy_file(file(0), others[2]);  // its checksum is another key's
  fs::create_directory(file(102));
  fs::copy_file(file(0), others[3]);
  for (const fs::path& other : others) age(other, 1000);
  age(others[1], 0);

  cache_.write(key(8), "contents");
  EXPECT_EQ(present(9), (std::vector<uint32_t>{3, 4, 5, 6, 7, 8}));
  for (const fs::path& other : others) EXPECT_TRUE(fs::exists(other)) << other;
}

// Writers share nothing but the folder, so threads stand for processes.
TEST_F(DiskCacheTest, StaysRightAndBoundedBesideOtherWriters) {
  laneway::test::on_threads(4, [&](uint32_t thread) {
    for (uint32_t i = 0; i < 100; ++i) {
      const uint32_t number = (thread * 7 + i) % 50;
      const std::string contents = std::to_string(number);
      cache_.write(key(number), contents);
      EXPECT_EQ(cache_.read(key(number)).value_or(contents), contents);
    }
  });
  cache_.write(key(0), "0");
  EXPECT_LE(present(50).size(), 8);
  EXPECT_EQ(cache_.read(key(0)), "0");
}

TEST_F(DiskCacheTest, TheLimitComesFromTheEnvironment) {
  const auto limit_for = [](const char* value) {
    setenv("LANEWAY_CACHE_SIZE", value, 1);
    const uint64_t limit = DiskCache::from_environment().limit;
    unsetenv("LANEWAY_CACHE_SIZE");
    return limit;
  };
  EXPECT_EQ(limit_for("3MiB"), 3U << 20U);
  EXPECT_EQ(limit_for(""), 1U << 30U);
  EXPECT_EQ(limit_for("plenty"), 1U << 30U);
}

}  // namespace
}  // namespace lw::codegen
