#include "base/windows_api.h"
// After windows.h.
#include <sddl.h>

#include "base/private_files.h"
#include "engine/disk_cache_fixture.h"

namespace lw::codegen {
namespace {

// `rules` are in the notation of SDDL, where WD is everyone.
void set_rights(const std::filesystem::path& path, const char* rules) {
  PSECURITY_DESCRIPTOR rights = nullptr;
  ASSERT_TRUE(ConvertStringSecurityDescriptorToSecurityDescriptorA(rules, SDDL_REVISION_1, &rights, nullptr));
  EXPECT_TRUE(SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, rights));
  LocalFree(rights);
}

TEST_F(DiskCacheTest, WhatOthersCanWriteIsNotTrusted) {
  for (const std::filesystem::path& path : {file(0), cache_.folder}) {
    fill(1);
    EXPECT_EQ(cache_.read(key(0)), "contents") << path;
    set_rights(path, "D:P(A;;FA;;;WD)");
    EXPECT_EQ(cache_.read(key(0)), std::nullopt) << path;
  }
  cache_.write(key(1), "contents");
  EXPECT_FALSE(std::filesystem::exists(file(1)));
}

TEST_F(DiskCacheTest, ANewFolderInAPublicOneIsPrivate) {
  set_rights(cache_.folder, "D:P(A;OICI;FA;;;WD)");
  EXPECT_TRUE(anyone_can_write(cache_.folder));
  const DiskCache inner{cache_.folder / "new" / "cache"};
  inner.write(key(0), "contents");
  EXPECT_EQ(inner.read(key(0)), "contents");
  for (const auto& made : {inner.folder.parent_path(), inner.folder, inner.path_of(key(0))})
    EXPECT_FALSE(anyone_can_write(made)) << made;
}

TEST_F(DiskCacheTest, AnEntryThatIsHeldOpenStaysWholeAndLeavesNothingBehind) {
  fill(1);
  const win32::Handle held(
      CreateFileW(file(0).c_str(), GENERIC_READ, FILE_SHARE_READ, nullptr, OPEN_EXISTING, 0, nullptr));
  ASSERT_TRUE(held);
  cache_.write(key(0), "other contents");
  EXPECT_EQ(cache_.read(key(0)), "contents");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(cache_.folder), {}), 2) << "the entry and the tally";
}

}  // namespace
}  // namespace lw::codegen
