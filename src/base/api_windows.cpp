#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/windows_api.h"

namespace lw::win32 {
namespace {

constexpr size_t kMostBytesAtOnce = size_t{1} << 30U;

}  // namespace

std::wstring widen(std::string_view utf8) {
  std::wstring wide(utf8.size(), L'\0');
  const int room = static_cast<int>(wide.size());
  return wide.erase(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), static_cast<int>(utf8.size()), wide.data(), room));
}

std::string narrow(std::wstring_view utf16) {
  std::string utf8(3 * utf16.size(), '\0');
  return utf8.erase(WideCharToMultiByte(CP_UTF8, 0, utf16.data(), static_cast<int>(utf16.size()), utf8.data(),
                                        static_cast<int>(utf8.size()), nullptr, nullptr));
}

std::string describe(DWORD code) {
  std::array<wchar_t, 512> words{};
  const DWORD length =
      FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK,
                     nullptr, code, 0, words.data(), words.size(), nullptr);
  std::string message = narrow({words.data(), length});
  message.erase(message.find_last_not_of(". \r\n") + 1);
  return message.empty() ? text("error {}", code) : message;
}

void fail_on(const char* action, const std::filesystem::path& path, DWORD code) {
  fail(ErrorKind::File, "cannot {} {}: {}", action, printable(path.string()), describe(code));
}

std::wstring unlimited(const std::filesystem::path& path) {
  std::wstring whole =
      read_string([&](wchar_t* buffer, DWORD room) { return GetFullPathNameW(path.c_str(), room, buffer, nullptr); });
  if (whole.empty() || whole.starts_with(LR"(\\?\)") || whole.starts_with(LR"(\\.\)")) return whole;
  return whole.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + whole.substr(1) : LR"(\\?\)" + whole;
}

Handle open_existing(const std::filesystem::path& path, DWORD access, DWORD flags) {
  return Handle(CreateFileW(unlimited(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                            nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | flags, nullptr));
}

bool write_all(HANDLE file, std::string_view bytes) {
  for (DWORD written = 0; !bytes.empty(); bytes.remove_prefix(written)) {
    if (!WriteFile(file, bytes.data(), std::min(bytes.size(), kMostBytesAtOnce), &written, nullptr)) return false;
  }
  return true;
}

bool read_all(HANDLE file, std::string& bytes) {
  LARGE_INTEGER size{};
  if (!GetFileSizeEx(file, &size) || !SetFilePointerEx(file, {}, nullptr, FILE_BEGIN)) return false;
  bytes.resize(size.QuadPart);
  DWORD count = 0;
  for (size_t done = 0; done < bytes.size(); done += count) {
    if (!ReadFile(file, &bytes[done], std::min(bytes.size() - done, kMostBytesAtOnce), &count, nullptr)) return false;
    if (count == 0) bytes.resize(done);
  }
  return true;
}

}  // namespace lw::win32
