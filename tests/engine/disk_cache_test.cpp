#include <gtest/gtest.h>

#include <fstream>

#include "codegen/compiler.h"
#include "engine/disk_cache_fixture.h"
#include "support/threads.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

TEST_F(DiskCacheTest, ADamagedEntryIsAMiss) {
  cache_.write(key(0), "contents");
  EXPECT_EQ(cache_.read(key(0)), "contents");
  fs::resize_file(file(0), fs::file_size(file(0)) - 1);
  EXPECT_EQ(cache_.read(key(0)), std::nullopt);
  std::ofstream(file(0)).flush();
  EXPECT_EQ(cache_.read(key(0)), std::nullopt);

  cache_.write(key(0), "contents");
  fs::copy_file(file(0), file(1));  // whole, but another key's
  fs::copy_file(file(0), file(2));
  fs::resize_file(file(2), 2 * cache_.limit);
  fs::create_directory(file(3));
  std::fstream(file(0), std::ios::in | std::ios::out | std::ios::ate).seekp(-1, std::ios::end).put('S');
  for (uint32_t i = 0; i < 4; ++i) {
    EXPECT_EQ(cache_.read(key(i)), std::nullopt) << i;
    cache_.write(key(i), "mended");
    EXPECT_EQ(cache_.read(key(i)).has_value(), i != 3) << i;
  }
}

TEST_F(DiskCacheTest, WhatOtherVersionsAndKilledWritersLeaveCountsAndGoes) {
  const std::array<fs::path, 2> leftovers{file(100), file(101) += ".a1B2c3"};
  for (const fs::path& leftover : leftovers) {
    std::ofstream(leftover) << "another format" << std::string(3 * kBlock, 'x');
    age(leftover, 1000);
  }
  EXPECT_EQ(cache_.read(key(100)), std::nullopt);
  fill(5);
  for (const fs::path& leftover : leftovers) EXPECT_FALSE(fs::exists(leftover)) << leftover;
  EXPECT_EQ(present(5).size(), 5);
}

TEST_F(DiskCacheTest, StaysBoundedWhereItsTallyCannotBeWritten) {
  fs::create_directory(cache_.folder / ".laneway-tally");
  fill(12);
  EXPECT_EQ(present(12), (std::vector<uint32_t>{6, 7, 8, 9, 10, 11}));
}

TEST_F(DiskCacheTest, KeysKeepPartsAndTargetsApart) {
  EXPECT_NE(cache_key({"ab", "c"}), cache_key({"a", "bc"}));
  const Target hopper{90, 90};
  EXPECT_NE(kernel_key("source", hopper), kernel_key("source", Target{hopper.architecture}));
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedGoFirst) {
  fill(8);
  EXPECT_EQ(present(9).size(), 8);
  EXPECT_EQ(cache_.read(key(1)), "contents");
  cache_.write(key(8), "contents");
  EXPECT_EQ(present(9), (std::vector<uint32_t>{1, 4, 5, 6, 7, 8}));
}

TEST_F(DiskCacheTest, AnEntryOutlivesTheEvictionThatItCauses) {
  fill(8);
  for (uint32_t i = 0; i < 8; ++i) age(file(i), -1);  // by a clock that is ahead
  cache_.write(key(8), "contents");
  EXPECT_EQ(cache_.read(key(8)), "contents");
  EXPECT_EQ(present(9).size(), 6);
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
  const std::vector<fs::path> others{cache_.folder / "notes.laneway", cache_.folder / key(100),
                                     cache_.folder / (key(101) + ".bin"), file(102) / key(0)};
  fs::create_directory(file(102));
  for (const fs::path& other : others) std::ofstream(other) << std::string(20 * kBlock, 'a');
  for (const fs::path& other : others) age(other, 1000);
  age(others[1], 0);

  cache_.write(key(8), "contents");
  EXPECT_EQ(present(9), (std::vector<uint32_t>{3, 4, 5, 6, 7, 8}));
  for (const fs::path& other : others) EXPECT_TRUE(fs::exists(other)) << other;
}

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
    const laneway::test::ScopedVariable size("LANEWAY_CACHE_SIZE", value);
    return DiskCache::from_environment().limit;
  };
  EXPECT_EQ(limit_for("3MiB"), 3U << 20U);
  EXPECT_EQ(limit_for(""), 1U << 30U);
  EXPECT_EQ(limit_for("plenty"), 1U << 30U);
}

}  // namespace
}  // namespace lw::codegen
