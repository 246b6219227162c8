#include "base/windows_api.h"
// After windows.h.
#include <shellapi.h>

#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/os.h"
#include "base/process.h"

namespace lw {
namespace {

// The message arrives on standard input, after the number of the handle for the answer. That has a handle of its own,
// since libraries print to standard output.
HANDLE answer_to_parent = nullptr;

[[noreturn]] void fail_to(const char* action) {
  const DWORD code = GetLastError();
  fail(ErrorKind::File, "cannot {}: {}", action, win32::describe(code));
}

// Unlike a pipe, it never blocks its writer; and no way of ending leaves it behind.
win32::Handle file_to_inherit() {
  const std::wstring folder =
      win32::read_string([](wchar_t* buffer, DWORD room) { return GetTempPathW(room, buffer); });
  std::wstring name(MAX_PATH, L'\0');
  if (GetTempFileNameW(folder.c_str(), L"lw", 0, name.data()) == 0) fail_to("create a temporary file");
  SECURITY_ATTRIBUTES inherited{sizeof(inherited), nullptr, TRUE};
  win32::Handle file(CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0, &inherited, OPEN_EXISTING,
                                 FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr));
  if (!file) fail_to("create a temporary file");
  return file;
}

void write_to(HANDLE file, std::string_view bytes) {
  if (!win32::write_all(file, bytes)) fail_to("write a temporary file");
}

std::string read_from(HANDLE file) {
  std::string bytes;
  if (!win32::read_all(file, bytes)) fail_to("read another process's message");
  return bytes;
}

// Its members end when this handle is closed, as it is if the parent dies.
win32::Handle mortal_job() {
  win32::Handle job(CreateJobObjectW(nullptr, nullptr));
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
  if (!job || !SetInformationJobObject(job.get(), JobObjectExtendedLimitInformation, &limits, sizeof(limits)))
    fail_to("start a process");
  return job;
}

win32::Handle spawn(const std::string& argument, HANDLE message, HANDLE job) {
  const std::wstring program =
      win32::read_string([](wchar_t* buffer, DWORD room) { return GetModuleFileNameW(nullptr, buffer, room); });
  std::wstring command = L'"' + program + L"\" " + win32::widen(argument);
  STARTUPINFOW start{.cb = sizeof(start), .dwFlags = STARTF_USESTDHANDLES, .hStdInput = message};
  start.hStdOutput = start.hStdError = GetStdHandle(STD_ERROR_HANDLE);
  PROCESS_INFORMATION child{};
  if (!CreateProcessW(program.c_str(), command.data(), nullptr, nullptr, TRUE, CREATE_SUSPENDED, nullptr, nullptr,
                      &start, &child)) {
    fail_to("start a process");
  }
  AssignProcessToJobObject(job, child.hProcess);
  ResumeThread(win32::Handle(child.hThread).get());
  return win32::Handle(child.hProcess);
}

std::string wait_for(HANDLE child) {
  constexpr DWORD kFirstException = 0x80000000;
  DWORD status = 0;
  if (WaitForSingleObject(child, INFINITE) != WAIT_OBJECT_0 || !GetExitCodeProcess(child, &status))
    fail_to("wait for a process");
  if (status >= kFirstException) return text("was ended by exception {:#x}", status);
  return status == 0 ? "" : text("exited with status {}", status);
}

}  // namespace

std::vector<std::string> program_arguments(int /*argc*/, char** /*argv*/) {
  int count = 0;
  const std::unique_ptr<wchar_t*, decltype(&LocalFree)> words(CommandLineToArgvW(GetCommandLineW(), &count), LocalFree);
  if (!words) throw std::bad_alloc();
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(win32::narrow(words.get()[i]));
  return arguments;
}

ChildResult run_child(const std::string& argument, std::string_view message) {
  const win32::Handle message_file = file_to_inherit();
  const win32::Handle answer_file = file_to_inherit();
  HANDLE answer = answer_file.get();
  write_to(message_file.get(), {reinterpret_cast<const char*>(&answer), sizeof(answer)});
  write_to(message_file.get(), message);
  const win32::Handle job = mortal_job();
  ChildResult result;
  result.failure = wait_for(spawn(argument, message_file.get(), job.get()).get());
  result.answer = read_from(answer);
  return result;
}

std::string receive_from_parent() {
  std::string message = read_from(GetStdHandle(STD_INPUT_HANDLE));
  if (message.size() < sizeof(HANDLE)) fail(ErrorKind::File, "cannot read another process's message: there is none");
  std::memcpy(static_cast<void*>(&answer_to_parent), message.data(), sizeof(HANDLE));
  return message.erase(0, sizeof(HANDLE));
}

void send_to_parent(std::string_view answer) { write_to(answer_to_parent, answer); }

// Windows has no such limit.
void run_in_place(const std::vector<std::string>& /*command*/, const std::map<std::string, std::string>& /*variables*/,
                  const std::function<void()>& /*tick*/, const std::function<void()>& /*at_end*/) {
  fail(ErrorKind::Unsupported, "running a program in this one's place works only on Linux");
}

void raise_open_file_limit() {}

void set_environment_default(const char* name, const std::string& value) {
  if (!environment(name)) SetEnvironmentVariableW(win32::widen(name).c_str(), win32::widen(value).c_str());
}

}  // namespace lw
