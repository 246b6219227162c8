#include "codegen/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/os.h"
#include "codegen/compiler.h"

namespace lw::codegen {
namespace {

TEST(DiskCache, ADamagedEntryIsAMiss) {
  const std::string key = cache_key({"a damaged entry", module_folder().string()});
  const std::filesystem::path file = std::filesystem::path(environment("LANEWAY_CACHE_DIR").value()) / key;
  write_cache(key, "contents");
  EXPECT_EQ(read_cache(key), "contents");
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_EQ(read_cache(key), std::nullopt);
  std::ofstream(file).flush();
  EXPECT_EQ(read_cache(key), std::nullopt);
}

TEST(DiskCache, KeysKeepPartsAndTargetsApart) {
  EXPECT_NE(cache_key({"ab", "c"}), cache_key({"a", "bc"}));
  const Target hopper{90, 90};
  EXPECT_NE(kernel_key("source", hopper), kernel_key("source", hopper.oldest_paths()));
}

}  // namespace
}  // namespace lw::codegen
