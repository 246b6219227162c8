#include "base/file_copy.h"

#include <algorithm>
#include <new>
#include <thread>

#include "base/digest.h"

namespace lw {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20U;

// Longer than a tick of the clock that dates files, so that any later write shows, and than a writer's usual pauses.
constexpr std::chrono::system_clock::duration kQuietTime = std::chrono::milliseconds(20);

using FillPart = std::function<void(size_t offset, std::span<std::byte> part)>;

// Each part is hashed while it is still in the processor's cache.
FileCopy fill_and_hash(size_t size, const FillPart& fill) {
  const bool is_huge = size >= kHugePageBytes;
  const std::align_val_t alignment{is_huge ? kHugePageBytes : alignof(std::max_align_t)};
  auto* const data = static_cast<std::byte*>(operator new(size, alignment, std::nothrow));
  if (data == nullptr) fail(ErrorKind::OutOfMemory, "cannot allocate {} of host memory", format_bytes(size));
  const std::shared_ptr<void> owner(data, [alignment](void* block) { operator delete(block, alignment); });
  const std::span bytes(data, size);
  if (is_huge) prefer_huge_pages(bytes, true);
  std::string hash = digest(bytes, [&](size_t offset, size_t count) { fill(offset, bytes.subspan(offset, count)); });
  // Linux would otherwise fill in discarded pages to make huge ones again.
  if (is_huge) prefer_huge_pages(bytes, false);
  return {bytes, owner, std::move(hash)};
}

}  // namespace

FileChanged::FileChanged(const std::filesystem::path& path)
    : Error(ErrorKind::File, text("cannot read {}: it changed while it was read; try again once it is written",
                                  printable(path.string()))) {}

FileCopy copy_of_file(const FileReader& file) {
  const FileVersion version = file.version();
  const auto age = std::chrono::system_clock::now() - version.written;
  if (std::chrono::abs(age) < kQuietTime) std::this_thread::sleep_for(kQuietTime - age);
  FileCopy copy = fill_and_hash(version.size, [&](size_t offset, std::span<std::byte> part) {
    for (size_t done = 0; done < part.size();) {
      const size_t count = file.read(offset + done, part.subspan(done));
      if (count == 0) throw FileChanged(file.path());
      done += count;
    }
  });
  if (file.version() != version) throw FileChanged(file.path());
  copy.version = version;
  return copy;
}

FileCopy copy_of_bytes(std::span<const std::byte> bytes) {
  return fill_and_hash(bytes.size(), [&](size_t offset, std::span<std::byte> part) {
    std::copy_n(bytes.data() + offset, part.size(), part.data());
  });
}

}  // namespace lw
