#include "codegen/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "codegen/compiler.h"
#include "support/threads.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlock = 4096;
constexpr uid_t kNobody = 65534;

// For what changes the whole process.
pid_t in_child(const std::function<void()>& checks) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t child = fork();
  if (child != 0) return child;
  EXPECT_NO_THROW(checks());
  static_cast<void>(std::fflush(nullptr));
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

bool succeeds(pid_t child) {
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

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
  fs::path file(uint32_t number) const { return cache_.path_of(key(number)); }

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

  cache_.write(key(0), "contents");
  fs::copy_file(file(0), file(1));  // whole, but another key's
  ASSERT_EQ(mkfifo(file(2).c_str(), S_IRWXU), 0);
  fs::create_directory(file(3));
  fs::copy_file(file(0), file(4));
  fs::resize_file(file(4), uint64_t{1} << 40U);
  std::fstream(file(0), std::ios::in | std::ios::out | std::ios::ate).seekp(-1, std::ios::end).put('S');
  for (uint32_t i = 0; i < 5; ++i) {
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

TEST_F(DiskCacheTest, OnAFullDiskItServesWhatItHasAndLeavesNothingBehind) {
  fill(1);
  EXPECT_TRUE(succeeds(in_child([&] {
    // Writing stops part of the way, as it does on a full disk. This limit binds root too.
    const rlimit limit{kBlock, kBlock};
    ASSERT_NE(std::signal(SIGXFSZ, SIG_IGN), SIG_ERR);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    for (const uint32_t i : {0, 1}) cache_.write(key(i), std::string(2 * kBlock, 'x'));
  })));
  EXPECT_EQ(cache_.read(key(0)), "contents");
  EXPECT_EQ(std::distance(fs::directory_iterator(cache_.folder), {}), 2) << "the entry and the tally";
}

TEST_F(DiskCacheTest, AReadOnlyFolderServesWhatItHas) {
  fill(1);
  for (const fs::path& path : {file(0), cache_.folder}) fs::permissions(path, fs::perms{0555});
  EXPECT_TRUE(succeeds(in_child([&] {
    ASSERT_TRUE(geteuid() != 0 || seteuid(kNobody) == 0) << "root may write anywhere";
    cache_.write(key(1), "contents");
    DiskCache{cache_.folder / "new"}.write(key(1), "contents");
    EXPECT_EQ(cache_.read(key(0)), "contents");
  })));
  fs::permissions(cache_.folder, fs::perms::owner_all);
  EXPECT_EQ(std::distance(fs::directory_iterator(cache_.folder), {}), 2) << "the entry and the tally";
}

TEST_F(DiskCacheTest, OnlyItsOwnerCanWriteItWhateverTheUmask) {
  EXPECT_TRUE(succeeds(in_child([&] {
    umask(0);
    DiskCache{cache_.folder / "new" / "cache"}.write(key(0), "contents");
  })));
  int seen = 0;
  for (const fs::directory_entry& made : fs::recursive_directory_iterator(cache_.folder)) {
    EXPECT_EQ(made.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << made.path();
    ++seen;
  }
  EXPECT_EQ(seen, 4) << "two folders, the entry and the tally";
}

TEST_F(DiskCacheTest, WhatOthersCanWriteIsNotTrusted) {
  fill(1);
  for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
    for (const fs::path& path : {file(0), cache_.folder}) {
      fs::permissions(path, others, fs::perm_options::add);
      EXPECT_EQ(cache_.read(key(0)), std::nullopt) << path;
      if (path == cache_.folder) cache_.write(key(1), "contents");
      fs::permissions(path, others, fs::perm_options::remove);
      EXPECT_EQ(cache_.read(key(0)), "contents");
    }
  }
  EXPECT_FALSE(fs::exists(file(1)));
}

TEST_F(DiskCacheTest, WhatAnotherUserOwnsIsNotTrusted) {
  fill(1);
  for (const fs::path& path : {file(0), cache_.folder}) {
    if (chown(path.c_str(), kNobody, -1) != 0) GTEST_SKIP() << "only root can give a file away";
    EXPECT_EQ(cache_.read(key(0)), std::nullopt) << path;
    ASSERT_EQ(chown(path.c_str(), geteuid(), -1), 0);
    EXPECT_EQ(cache_.read(key(0)), "contents");
  }
}

TEST_F(DiskCacheTest, EightProcessesMayStartOnAFolderThatIsNotThereYet) {
  const DiskCache shared{cache_.folder / "new" / "cache"};
  const auto contents_of = [](uint32_t i) { return std::string(3 * kBlock, static_cast<char>('a' + i)); };
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) {
    child = in_child([&] {
      for (uint32_t i = 0; i < 20; ++i) {
        if (!shared.read(key(i))) shared.write(key(i), contents_of(i));
        EXPECT_EQ(shared.read(key(i)), contents_of(i));
      }
    });
  }
  for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
  EXPECT_EQ(std::distance(fs::directory_iterator(shared.folder), {}), 21) << "the entries and the tally";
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
