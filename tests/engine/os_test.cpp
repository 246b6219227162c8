#include "base/os.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "base/error.h"
#include "base/file_copy.h"
#include "base/paths.h"
#include "base/platform.h"
#include "base/python_packages.h"
#include "support/system.h"

namespace lw {
namespace {

namespace fs = std::filesystem;
using laneway::test::ScopedVariable;
using laneway::test::TemporaryFolder;
using testing::HasSubstr;
using testing::ThrowsMessage;

// No code page holds all of it, and the last letter takes two units of UTF-16.
constexpr std::string_view kForeign = "modèle 模型 \U0001F680";

std::string contents_of(const fs::path& path) { return std::string(copy_of_file(path).contents()); }

TEST(System, TextKeepsItsLetters) {
  EXPECT_EQ(path_of(kForeign).u32string(), U"modèle 模型 \U0001F680");
  const std::string value = std::string(kForeign) + std::string(1000, 'x');
  const ScopedVariable variable("LANEWAY_TEST_TEXT", value);
  EXPECT_EQ(environment("LANEWAY_TEST_TEXT"), value);
}

TEST(System, WritesAndMapsAFileOnALongPath) {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / std::string(200, 'a') / std::string(200, 'b') / path_of(kForeign);
  for (const std::string_view contents : {"line\nline\r\n\x1a", ""}) {
    write_file_atomically(file, contents);
    EXPECT_EQ(contents_of(file), contents);
  }
}

TEST(System, FindsTheRealPathOfWhatExists) {
  const TemporaryFolder folder;
  write_file_atomically(folder.path() / "inner" / path_of(kForeign), "");
  std::error_code error;
  EXPECT_EQ(real_path(folder.path() / "absent", error), "");
  EXPECT_TRUE(error);
  const fs::path inner = real_path(folder.path() / "inner", error);
  EXPECT_EQ(real_path(inner / "../inner/." / path_of(kForeign), error), inner / path_of(kForeign));
  EXPECT_FALSE(error);
}

TEST(System, ListsAFolderOrSaysWhyNot) {
  const TemporaryFolder folder;
  const fs::path inner = folder.path() / "inner";
  const fs::path foreign = folder.path() / path_of(kForeign);
  fs::create_directory(inner);
  write_file_atomically(foreign, "");
  std::error_code error;
  for (const fs::path& no_folder : {folder.path() / "absent", foreign, fs::path()}) {
    EXPECT_THAT(list_folder(no_folder, error), testing::IsEmpty());
    EXPECT_TRUE(error) << no_folder;
    EXPECT_THAT(list_folder(inner, error), testing::IsEmpty());
    EXPECT_FALSE(error);
  }
  EXPECT_THAT(list_folder(folder.path(), error), testing::UnorderedElementsAre(inner, foreign));
  EXPECT_FALSE(error);
}

TEST(System, NamesWhatItCannotOpen) {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / path_of(kForeign);
  EXPECT_THAT([&] { copy_of_file(file); }, ThrowsMessage<Error>(HasSubstr(kForeign)));
  EXPECT_THAT([&] { copy_of_file(folder.path()); }, ThrowsMessage<Error>(HasSubstr("Is a directory")));
  EXPECT_THAT([&] { copy_of_file(kOnWindows ? "NUL" : "/dev/null"); },
              ThrowsMessage<Error>(HasSubstr("not a regular")));
  write_file_atomically(file, "no library");
  EXPECT_THAT([&] { SharedLibrary::open(std::array{file.string()}); }, ThrowsMessage<Error>(HasSubstr(kForeign)));
}

TEST(System, LoadsNoLibraryFromTheCurrentFolder) {
  const TemporaryFolder folder(module_folder());
  const std::string extension = kOnWindows ? ".dll" : ".so";
  const fs::path stray = folder.path() / ("stray" + extension);
  fs::copy_file(module_folder() / ("libfake_ort" + extension), stray);
  const fs::path before = fs::current_path();
  fs::current_path(folder.path());
  EXPECT_THROW(SharedLibrary::open(std::array{stray.filename().string()}), Error);
  fs::current_path(before);
  EXPECT_EQ(SharedLibrary::open(std::array{stray.string()}).path(), stray);
}

TEST(System, FindsAWheelInTheActiveEnvironment) {
  const TemporaryFolder folder;
  const fs::path prefix = folder.path() / path_of(kForeign);
  const fs::path file = prefix / (kOnWindows ? "Lib" : "lib/python3.12") / "site-packages" / "some" / "library.1";
  write_file_atomically(file, "");
  const ScopedVariable active("CONDA_PREFIX", prefix.string());
  EXPECT_EQ(find_in_python_environments(folder.path(), "some", "library"), file);
}

TEST(System, EachThreadHasItsOwnText) {
  text_of_this_thread() = "first";
  for (int i = 0; i < 100; ++i) {
    std::jthread([] { EXPECT_EQ(std::exchange(text_of_this_thread(), std::string(100, 'x')), ""); }).join();
  }
  EXPECT_EQ(text_of_this_thread(), "first");
}

TEST(System, KnowsWhichFileNamesClash) {
  EXPECT_EQ(file_name_key("été.npy") == file_name_key("ÉTÉ.NPY"), kOnWindows);
  for (const char* name : {"con", "NUL.npy", "aux .1.npy", "com1.npy", "Lpt²"})
    EXPECT_EQ(names_a_device(name), kOnWindows) << name;
  for (const char* name : {"", "conv", "com", "com10", "my.nul"}) EXPECT_FALSE(names_a_device(name)) << name;
}

}  // namespace
}  // namespace lw
