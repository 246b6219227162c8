#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/process.h"

namespace lw {
namespace {

// The message arrives on standard input. The answer has its own descriptor, since libraries print to standard output.
constexpr int kAnswerDescriptor = 3;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void fail_to(const char* action, int code) {
  fail(ErrorKind::File, "cannot {}: {}", action, std::generic_category().message(code));
}

// A file without a name, unlike a pipe, never blocks its writer; and no way of ending leaves it behind.
File nameless_file() {
  File file(std::tmpfile());
  if (!file) fail_to("create a temporary file", errno);
  return file;
}

void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to("write a temporary file", errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

std::string read_all(int descriptor) {
  std::string bytes;
  std::string block(size_t{1} << 20U, '\0');
  while (true) {
    const ssize_t count = pread(descriptor, block.data(), block.size(), static_cast<off_t>(bytes.size()));
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) fail_to("read another process's message", errno);
    if (count > 0) bytes.append(block, 0, count);
  }
}

pid_t spawn(std::string argument, int message, int answer) {
  // Under its own path rather than the link's, the child has this program's name in process lists.
  std::string program = std::filesystem::read_symlink("/proc/self/exe").string();
  const std::array<char*, 3> arguments{program.data(), argument.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, message, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, answer, kAnswerDescriptor);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int code = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail_to("start a process", code);
  return child;
}

std::string wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_to("wait for a process", errno);
  }
  if (WIFSIGNALED(status)) return text("was ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status) == 0 ? "" : text("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

std::vector<std::string> program_arguments(int argc, char** argv) { return {argv + std::min(argc, 1), argv + argc}; }

ChildResult run_child(const std::string& argument, std::string_view message) {
  const File message_file = nameless_file();
  const File answer_file = nameless_file();
  write_all(fileno(message_file.get()), message);
  ChildResult result;
  result.failure = wait_for(spawn(argument, fileno(message_file.get()), fileno(answer_file.get())));
  result.answer = read_all(fileno(answer_file.get()));
  return result;
}

std::string receive_from_parent() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return read_all(STDIN_FILENO);
}

void send_to_parent(std::string_view answer) { write_all(kAnswerDescriptor, answer); }

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void set_environment_default(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

}  // namespace lw
