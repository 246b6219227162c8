// Windows gives each file an owner and a list of who may do what.
#include "base/windows_api.h"
// After windows.h.
#include <aclapi.h>
#include <sddl.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.h"
#include "base/os.h"
#include "base/private_files.h"

namespace lw {
namespace {

namespace fs = std::filesystem;

using Local = std::unique_ptr<void, decltype(&LocalFree)>;

constexpr DWORD kWaysToChange = GENERIC_ALL | GENERIC_WRITE | FILE_WRITE_DATA | FILE_APPEND_DATA | FILE_DELETE_CHILD |
                                DELETE | WRITE_DAC | WRITE_OWNER;

// Such as "S-1-5-18".
std::string name_of(PSID account) {
  char* name = nullptr;
  return ConvertSidToStringSidA(account, &name) ? static_cast<char*>(Local(name, LocalFree).get()) : std::string();
}

const std::string& this_user() {
  static const std::string& name = *new std::string([] {
    HANDLE opened = nullptr;
    OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened);
    const win32::Handle token(opened);
    alignas(TOKEN_USER) std::array<std::byte, sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE> user{};
    DWORD size = 0;
    if (!GetTokenInformation(token.get(), TokenUser, user.data(), user.size(), &size)) return std::string();
    return name_of(reinterpret_cast<TOKEN_USER*>(user.data())->User.Sid);
  }());
  return name;
}

bool is_trusted(PSID account) {
  // The last stands for whoever owns the file, which is checked by itself.
  constexpr std::array kAbove{WinLocalSystemSid, WinBuiltinAdministratorsSid, WinCreatorOwnerRightsSid};
  constexpr std::string_view kInstaller = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464";
  if (std::ranges::any_of(kAbove, [&](auto kind) { return IsWellKnownSid(account, kind); })) return true;
  const std::string name = name_of(account);
  return !name.empty() && (name == this_user() || name == kInstaller);
}

std::string other_writers(HANDLE file) {
  PSID owner = nullptr;
  ACL* rules = nullptr;
  PSECURITY_DESCRIPTOR all = nullptr;
  const DWORD code = GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                                     &owner, nullptr, &rules, nullptr, &all);
  const Local held(all, LocalFree);
  // File systems such as FAT have neither.
  if (code != ERROR_SUCCESS || owner == nullptr || rules == nullptr) return "can be written by anyone";
  if (!is_trusted(owner)) return "belongs to another user";
  for (DWORD i = 0; i < rules->AceCount; ++i) {
    void* entry = nullptr;
    GetAce(rules, i, &entry);
    auto& rule = *static_cast<ACCESS_ALLOWED_ACE*>(entry);
    const BYTE type = rule.Header.AceType;
    const bool allows = type == ACCESS_ALLOWED_ACE_TYPE || type == ACCESS_ALLOWED_CALLBACK_ACE_TYPE;
    const bool applies = (rule.Header.AceFlags & INHERIT_ONLY_ACE) == 0;
    if (allows && applies && (rule.Mask & kWaysToChange) != 0 && !is_trusted(&rule.SidStart))
      return "can be written by other users";
  }
  return "";
}

// All rights for this user, the system and administrators, and none inherited from the folder above.
Local private_rights(const fs::path& path) {
  const std::string rules = text("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)", this_user());
  PSECURITY_DESCRIPTOR rights = nullptr;
  if (!ConvertStringSecurityDescriptorToSecurityDescriptorA(rules.c_str(), SDDL_REVISION_1, &rights, nullptr))
    win32::fail_on("write", path, GetLastError());
  return {rights, LocalFree};
}

void make_folders(const fs::path& folder, SECURITY_ATTRIBUTES& rights) {
  const std::wstring name = win32::unlimited(folder);
  if (!folder.has_relative_path() || GetFileAttributesW(name.c_str()) != INVALID_FILE_ATTRIBUTES) return;
  make_folders(folder.parent_path(), rights);
  if (!CreateDirectoryW(name.c_str(), &rights) && GetLastError() != ERROR_ALREADY_EXISTS)
    win32::fail_on("create", folder, GetLastError());
}

// Gives the cause of a failure, or 0.
DWORD create_with(const std::wstring& name, std::string_view contents, SECURITY_ATTRIBUTES& rights) {
  const win32::Handle file(CreateFileW(name.c_str(), GENERIC_WRITE, 0, &rights, CREATE_NEW, 0, nullptr));
  return file && win32::write_all(file.get(), contents) ? 0 : GetLastError();
}

// A file cannot be replaced while a reader or a virus scanner has it open, which lasts a moment.
DWORD replace(const std::wstring& from, const std::wstring& to) {
  for (DWORD milliseconds = 1;; milliseconds *= 2) {
    if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING)) return 0;
    const DWORD code = GetLastError();
    if (milliseconds > 64 || (code != ERROR_ACCESS_DENIED && code != ERROR_SHARING_VIOLATION)) return code;
    Sleep(milliseconds);
  }
}

}  // namespace

void write_file_atomically(const fs::path& path, std::string_view contents) {
  static std::atomic<uint32_t> count = 0;
  const Local rights = private_rights(path);
  SECURITY_ATTRIBUTES attributes{sizeof(attributes), rights.get(), FALSE};
  make_folders(path.parent_path(), attributes);
  const std::wstring name = win32::unlimited(path);
  std::wstring temporary;
  DWORD code = ERROR_FILE_EXISTS;
  while (code == ERROR_FILE_EXISTS) {
    temporary = name + win32::widen(text(".{:x}-{:x}", GetCurrentProcessId(), count++));
    code = create_with(temporary, contents, attributes);
  }
  if (code == 0) code = replace(temporary, name);
  if (code == 0) return;
  DeleteFileW(temporary.c_str());
  win32::fail_on("write", path, code);
}

std::string who_else_can_write(const fs::path& path) {
  const win32::Handle file = win32::open_existing(path, READ_CONTROL);
  return file ? other_writers(file.get()) : "";
}

bool anyone_can_write(const fs::path& path) {
  const win32::Handle file = win32::open_existing(path, READ_CONTROL);
  return !file || !other_writers(file.get()).empty();
}

std::optional<std::string> read_private_file(const fs::path& path, size_t most_bytes) {
  // The open file is what is checked, since a path may come to name another.
  const win32::Handle file = win32::open_existing(path, GENERIC_READ, FILE_FLAG_OPEN_REPARSE_POINT);
  BY_HANDLE_FILE_INFORMATION status{};
  if (!file || GetFileType(file.get()) != FILE_TYPE_DISK || !GetFileInformationByHandle(file.get(), &status))
    return std::nullopt;
  if ((status.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT)) != 0) return std::nullopt;
  const size_t size = size_t{status.nFileSizeHigh} << 32U | status.nFileSizeLow;
  std::string contents;
  if (size > most_bytes || !other_writers(file.get()).empty() || !win32::read_all(file.get(), contents))
    return std::nullopt;
  return contents;
}

}  // namespace lw
