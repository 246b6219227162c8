#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/file_reader.h"
#include "base/paths.h"
#include "base/windows_api.h"

namespace lw {

namespace fs = std::filesystem;

fs::path path_of(std::string_view utf8) { return win32::widen(utf8); }

fs::path real_path(const fs::path& path, std::error_code& error) {
  const win32::Handle file = win32::open_existing(path, 0);
  const std::wstring found = !file ? L"" : win32::read_string([&](wchar_t* buffer, DWORD room) {
    return GetFinalPathNameByHandleW(file.get(), buffer, room, FILE_NAME_NORMALIZED);
  });
  error.assign(found.empty() ? static_cast<int>(GetLastError()) : 0, std::system_category());
  // With that prefix, Windows would not read the slashes and dots of what is appended.
  if (found.starts_with(LR"(\\?\UNC\)")) return L'\\' + found.substr(7);
  return found.starts_with(LR"(\\?\)") ? found.substr(4) : found;
}

std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> entries;
  WIN32_FIND_DATAW entry{};
  const std::wstring pattern = folder.empty() ? L"" : win32::unlimited(folder / "*");
  if (HANDLE first = FindFirstFileW(pattern.c_str(), &entry); first == INVALID_HANDLE_VALUE) {
    // A drive's root has no dots, so there an empty folder gives no match.
    const DWORD code = GetLastError();
    error.assign(code == ERROR_FILE_NOT_FOUND ? 0 : static_cast<int>(code), std::system_category());
  } else {
    const std::unique_ptr<void, decltype(&FindClose)> listing(first, FindClose);
    do {
      const std::wstring_view name = entry.cFileName;
      if (name != L"." && name != L"..") entries.push_back(folder / name);
    } while (FindNextFileW(listing.get(), &entry));
    const DWORD code = GetLastError();
    error.assign(code == ERROR_NO_MORE_FILES ? 0 : static_cast<int>(code), std::system_category());
  }
  return entries;
}

std::string file_name_key(std::string_view name) {
  std::wstring wide = win32::widen(name);
  const int length = static_cast<int>(wide.size());
  LCMapStringEx(LOCALE_NAME_INVARIANT, LCMAP_UPPERCASE, wide.data(), length, wide.data(), length, nullptr, nullptr, 0);
  return win32::narrow(wide);
}

bool names_a_device(std::string_view name) {
  constexpr std::array kDevices{"CON", "CONIN$", "CONOUT$", "PRN", "AUX", "NUL"};
  constexpr std::wstring_view kPortNumbers = L"0123456789\u00b9\u00b2\u00b3";
  std::string stem = file_name_key(name.substr(0, name.find('.')));
  stem.erase(stem.find_last_not_of(' ') + 1);
  if (!stem.starts_with("COM") && !stem.starts_with("LPT")) return std::ranges::count(kDevices, stem) > 0;
  const std::wstring number = win32::widen(stem.substr(3));
  return number.size() == 1 && kPortNumbers.find(number) != std::wstring_view::npos;
}

struct FileReader::Native {
  win32::Handle file;
};

FileReader::FileReader(fs::path path) : path_(std::move(path)) {
  win32::Handle file = win32::open_existing(path_, GENERIC_READ);
  if (!file) win32::fail_on("read", path_, GetLastError());
  BY_HANDLE_FILE_INFORMATION status{};
  if (GetFileType(file.get()) != FILE_TYPE_DISK || !GetFileInformationByHandle(file.get(), &status))
    fail(ErrorKind::File, "cannot read {}: not a regular file", printable(path_.string()));
  if ((status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
    fail(ErrorKind::File, "cannot read {}: Is a directory", printable(path_.string()));
  native_ = std::make_unique<Native>(Native{std::move(file)});
}

FileReader::~FileReader() = default;

FileVersion FileReader::version() const {
  BY_HANDLE_FILE_INFORMATION status{};
  if (!GetFileInformationByHandle(native_->file.get(), &status)) win32::fail_on("read", path_, GetLastError());
  const auto joined = [](DWORD high, DWORD low) { return uint64_t{high} << 32U | low; };
  // Windows counts tenths of a microsecond from 1601.
  using Ticks = std::chrono::duration<int64_t, std::ratio<1, 10'000'000>>;
  constexpr std::chrono::seconds kUntil1970{11'644'473'600};
  const Ticks written(joined(status.ftLastWriteTime.dwHighDateTime, status.ftLastWriteTime.dwLowDateTime));
  return {status.dwVolumeSerialNumber, joined(status.nFileIndexHigh, status.nFileIndexLow),
          joined(status.nFileSizeHigh, status.nFileSizeLow),
          std::chrono::system_clock::time_point(std::max(written - kUntil1970, Ticks::zero()))};
}

size_t FileReader::read(uint64_t offset, std::span<std::byte> into) const {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32U);
  DWORD count = 0;
  const auto most = static_cast<DWORD>(std::min<size_t>(into.size(), MAXDWORD));
  if (!ReadFile(native_->file.get(), into.data(), most, &count, &position) && GetLastError() != ERROR_HANDLE_EOF)
    win32::fail_on("read", path_, GetLastError());
  return count;
}

// On Windows they take a privilege that programs seldom have.
void prefer_huge_pages(std::span<std::byte> /*memory*/, bool /*prefers*/) {}

void discard_pages(std::span<std::byte> memory) {
  constexpr size_t kPage = 4096;
  void* first = memory.data();
  size_t bytes = memory.size();
  if (std::align(kPage, kPage, first, bytes) == nullptr) return;
  VirtualAlloc(first, bytes / kPage * kPage, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(first, bytes / kPage * kPage);  // pages that are not locked leave the working set
}

}  // namespace lw
