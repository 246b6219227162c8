#include <io.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/error.h"
#include "base/loaded_library.h"
#include "base/os.h"
#include "base/paths.h"
#include "base/windows_api.h"

namespace lw {
namespace {

namespace fs = std::filesystem;

// Pinned, since Laneway's threads and a caller's CUDA graph outlive the last handle.
HMODULE own_module() {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(&own_module), &module);
  return module;
}

const bool is_in_a_dll = own_module() != GetModuleHandleW(nullptr);

fs::path file_of(HMODULE module) {
  return win32::read_string([&](wchar_t* buffer, DWORD room) { return GetModuleFileNameW(module, buffer, room); });
}

// What the library needs is looked for beside it. No dialog appears when it fails.
HMODULE load_file(const fs::path& path, DWORD& code) {
  std::error_code ignored;
  DWORD usual_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &usual_mode);
  const HMODULE module =
      LoadLibraryExW(fs::absolute(path, ignored).make_preferred().c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  code = GetLastError();
  SetThreadErrorMode(usual_mode, nullptr);
  return module;
}

// Windows' own order, less the current folder, where a download could have left anything.
std::vector<fs::path> files_to_try(const fs::path& name) {
  if (name.has_parent_path()) return {name};
  std::vector<fs::path> folders = folders_on_path();
  folders.insert(folders.begin(),
                 {module_folder(), file_of(nullptr).parent_path(), win32::read_string(GetSystemDirectoryW)});
  for (fs::path& folder : folders) folder /= name;
  return folders;
}

}  // namespace

void before_exit(void (*action)()) {
  if (!is_in_a_dll) std::atexit(action);
}

std::optional<std::string> environment(const char* name) {
  const std::wstring wide_name = win32::widen(name);
  const std::wstring value = win32::read_string(
      [&](wchar_t* buffer, DWORD room) { return GetEnvironmentVariableW(wide_name.c_str(), buffer, room); });
  return value.empty() ? std::nullopt : std::optional(win32::narrow(value));
}

bool print(std::FILE* stream, std::string_view utf8) {
  const auto handle = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  if (DWORD mode = 0; !GetConsoleMode(handle, &mode))
    return std::fwrite(utf8.data(), 1, utf8.size(), stream) == utf8.size() && std::fflush(stream) == 0;
  // A console would read bytes in its own code page.
  const std::wstring wide = win32::widen(utf8);
  DWORD written = 0;
  return std::fflush(stream) == 0 && WriteConsoleW(handle, wide.data(), wide.size(), &written, nullptr);
}

bool is_terminal(std::FILE* stream) { return _isatty(_fileno(stream)) != 0; }

std::string& text_of_this_thread() {
  static const DWORD slot = FlsAlloc([](void* text) { delete static_cast<std::string*>(text); });
  if (void* text = FlsGetValue(slot)) return *static_cast<std::string*>(text);
  auto text = std::make_unique<std::string>();
  if (!FlsSetValue(slot, text.get())) throw std::bad_alloc();
  return *text.release();
}

fs::path user_cache_folder() { return path_of(environment("LOCALAPPDATA").value_or("")); }

fs::path module_folder() { return file_of(own_module()).parent_path(); }

int usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  // A mask covers one group of at most 64.
  return allowed == all ? static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)) : std::popcount(allowed);
}

SharedLibrary SharedLibrary::open(std::span<const std::string> names) {
  std::string first_reason;
  for (const std::string& name : names) {
    const fs::path wanted = path_of(name);
    HMODULE module = nullptr;
    if (!wanted.has_parent_path() && GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, wanted.c_str(), &module))
      return {module, name};
    for (const fs::path& file : files_to_try(wanted)) {
      if (GetFileAttributesW(win32::unlimited(file).c_str()) == INVALID_FILE_ATTRIBUTES) continue;
      DWORD code = 0;
      module = load_file(file, code);
      if (module != nullptr) return {module, name};
      if (!first_reason.empty()) continue;
      // The system's words for these two read as if the file itself were missing, or have a gap for its name.
      first_reason = text("{}: {}", file.string(),
                          code == ERROR_MOD_NOT_FOUND    ? "a DLL that it needs is missing"
                          : code == ERROR_BAD_EXE_FORMAT ? "not a 64-bit DLL"
                                                         : win32::describe(code));
    }
  }
  fail(ErrorKind::DeviceUnavailable, "{}",
       printable(first_reason.empty() ? names.front() + ": no such file" : first_reason));
}

fs::path SharedLibrary::path() const { return file_of(static_cast<HMODULE>(handle_)); }

fs::path find_loaded_library(const std::string& name) {
  HMODULE module = GetModuleHandleW(win32::widen(name).c_str());
  return module != nullptr ? file_of(module) : fs::path();
}

void* SharedLibrary::find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

}  // namespace lw
