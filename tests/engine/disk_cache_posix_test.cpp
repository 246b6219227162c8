#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "engine/disk_cache_fixture.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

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

TEST_F(DiskCacheTest, APipeOrAHugeFileIsAMiss) {
  fill(2);
  fs::remove(file(0));
  ASSERT_EQ(mkfifo(file(0).c_str(), S_IRWXU), 0);
  fs::resize_file(file(1), uint64_t{1} << 40U);
  for (const uint32_t i : {0, 1}) {
    EXPECT_EQ(cache_.read(key(i)), std::nullopt) << i;
    cache_.write(key(i), "mended");
    EXPECT_EQ(cache_.read(key(i)), "mended") << i;
  }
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

}  // namespace
}  // namespace lw::codegen
