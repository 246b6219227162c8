#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/file_reader.h"
#include "base/os.h"
#include "base/paths.h"
#include "base/private_files.h"

namespace lw {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_on(const char* action, const std::filesystem::path& path, int code) {
  fail(ErrorKind::File, "cannot {} {}: {}", action, printable(path.string()), std::generic_category().message(code));
}

void make_private_folders(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (folder.empty() || std::filesystem::is_directory(folder, ignored)) return;
  make_private_folders(folder.parent_path());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_on("create", folder, errno);
}

std::string other_writers(const struct stat& status) {
  if (status.st_uid != geteuid() && status.st_uid != 0) return "belongs to another user";
  if ((status.st_mode & S_IWOTH) != 0) return "can be written by anyone";
  return (status.st_mode & S_IWGRP) != 0 ? "can be written by its group" : "";
}

bool write_whole(int descriptor, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return true;
}

}  // namespace

std::filesystem::path path_of(std::string_view utf8) { return utf8; }

std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error) {
  return std::filesystem::canonical(path, error);
}

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder, std::error_code& error) {
  std::vector<std::filesystem::path> entries;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (listing) {
    errno = 0;  // which alone tells the end from a failure
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") entries.push_back(folder / name);
  }
  error.assign(errno, std::generic_category());
  return entries;
}

std::string file_name_key(std::string_view name) { return std::string(name); }
bool names_a_device(std::string_view /*name*/) { return false; }

struct FileReader::Native {
  Descriptor file;
};

FileReader::FileReader(std::filesystem::path path)
    // Without O_NONBLOCK, opening a named pipe waits for a writer.
    : path_(std::move(path)), native_(new Native{Descriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK))}) {
  struct stat status {};
  if (native_->file.get() < 0 || fstat(native_->file.get(), &status) != 0) fail_on("read", path_, errno);
  if (S_ISDIR(status.st_mode)) fail_on("read", path_, EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::File, "cannot read {}: not a regular file", printable(path_.string()));
}

FileReader::~FileReader() = default;

FileVersion FileReader::version() const {
  struct stat status {};
  if (fstat(native_->file.get(), &status) != 0) fail_on("read", path_, errno);
  // A write dates the file before it copies. Unlike a read, this takes the lock that the writer holds.
  lseek(native_->file.get(), 0, SEEK_DATA);
  const auto written = std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
  return {status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size),
          std::chrono::system_clock::time_point(written)};
}

size_t FileReader::read(uint64_t offset, std::span<std::byte> into) const {
  while (true) {
    const ssize_t count = pread(native_->file.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count >= 0) return count;
    if (errno != EINTR) fail_on("read", path_, errno);
  }
}

void prefer_huge_pages(std::span<std::byte> memory, bool prefers) {
  madvise(memory.data(), memory.size(), prefers ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void discard_pages(std::span<std::byte> memory) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* first = memory.data();
  if (size_t bytes = memory.size(); std::align(page, page, first, bytes) != nullptr)
    madvise(first, bytes / page * page, MADV_DONTNEED);
}

void write_file_atomically(const std::filesystem::path& path, std::string_view contents) {
  make_private_folders(path.parent_path());
  std::string temporary = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (file.get() < 0) fail_on("write", path, errno);
  if (!write_whole(file.get(), contents) || rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    fail_on("write", path, code);
  }
}

std::string who_else_can_write(const std::filesystem::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? other_writers(status) : "";
}

std::optional<std::string> read_private_file(const std::filesystem::path& path, size_t most_bytes) {
  // The open file is what is checked, since a path may come to name another. O_NONBLOCK is for a named pipe.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  struct stat status {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  if (!other_writers(status).empty() || static_cast<size_t>(status.st_size) > most_bytes) return std::nullopt;
  std::string contents(status.st_size, '\0');
  for (size_t done = 0; done < contents.size();) {
    const ssize_t count = read(file.get(), &contents[done], contents.size() - done);
    if (count <= 0) return std::nullopt;
    done += count;
  }
  return contents;
}

bool anyone_can_write(const std::filesystem::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) != 0 || (status.st_mode & S_IWOTH) != 0;
}

}  // namespace lw
