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

[[noreturn]] void become(std::vector<std::string> command, const std::map<std::string, std::string>& variables) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  execvp(words[0], words.data());
  // A shell's statuses.
  const int status = errno == ENOENT ? 127 : 126;
  std::perror(text("laneway: cannot run {}", quote(command[0])).c_str());
  _exit(status);
}

[[noreturn]] void end_like(int status) {
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  // The program's core file is the one that is wanted.
  prctl(PR_SET_DUMPABLE, 0);
  const int number = WTERMSIG(status);
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  std::raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  _exit(128 + number);
}

}  // namespace

void run_in_place(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables,
                  const std::function<void()>& tick, const std::function<void()>& at_end) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  // Where it is ignored, the program's status would be lost.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) fail_to("start a process", errno);
  if (child == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    become(command, variables);
  }
  while (true) {
    siginfo_t info{};
    constexpr timespec kSecond{1, 0};
    const int number = sigtimedwait(&all, &info, &kSecond);
    // What a terminal sends reaches the whole group, and so the program has it already.
    if (number > 0 && info.si_code <= 0 && info.si_pid != getpid()) kill(child, number);
    if (number < 0) tick();
    int status = 0;
    if (waitpid(child, &status, WNOHANG | WUNTRACED) != child) continue;
    if (!WIFSTOPPED(status)) {
      at_end();
      end_like(status);
    }
    // A shell must see its job stop. One that a tool has paused by its own number may be woken by that number alone.
    if (WSTOPSIG(status) != SIGSTOP) std::raise(SIGSTOP);
  }
}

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
