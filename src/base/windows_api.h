// What the Windows side of this folder shares.
#pragma once

#include <windows.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace lw::win32 {

// Both put U+FFFD in place of what is no letter.
std::wstring widen(std::string_view utf8);
std::string narrow(std::wstring_view utf16);

// The system's words for a result of GetLastError.
std::string describe(DWORD code);

// Throws a File error: "cannot ACTION PATH: CAUSE".
[[noreturn]] void fail_on(const char* action, const std::filesystem::path& path, DWORD code);

// The form that the limit of 260 letters does not apply to.
std::wstring unlimited(const std::filesystem::path& path);

// Calls a function that fills a buffer and gives the length, or else the room that it needs. Empty if it fails.
template <typename Fill>
std::wstring read_string(const Fill& fill) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const size_t length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length < text.size()) return text.erase(length);
    text.resize(2 * length);
  }
}

class Handle {
 public:
  explicit Handle(HANDLE handle) : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  Handle(Handle&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Handle() {
    if (handle_ != nullptr) CloseHandle(handle_);
  }
  HANDLE get() const { return handle_; }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  HANDLE handle_;
};

// A file or a folder, which others may go on reading, writing and deleting.
Handle open_existing(const std::filesystem::path& path, DWORD access, DWORD flags = 0);

// When these give false, GetLastError has the cause.
bool write_all(HANDLE file, std::string_view bytes);
bool read_all(HANDLE file, std::string& bytes);

}  // namespace lw::win32
