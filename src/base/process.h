// This process's arguments and limits, and its children.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lw {

// The words after the program's name, as UTF-8, which main's own are not on Windows.
std::vector<std::string> program_arguments(int argc, char** argv);

struct ChildResult {
  std::string answer;   // all that it sent, even if it then died
  std::string failure;  // "was ended by signal 9 (Killed)"; empty if it exited with status 0
};

// Runs this program with one argument and waits. What the child prints goes to standard error.
ChildResult run_child(const std::string& argument, std::string_view message);

// In the child: the parent's message. From here on, the child ends if its parent does.
std::string receive_from_parent();

// In the child: adds to its answer.
void send_to_parent(std::string_view answer);

// Runs a program from PATH as if it were this process: it gets the standard streams and the signals that are sent here,
// and `variables` beside the environment. Calls `tick` about once a second, and `at_end` before this process ends as
// the program did. Throws File if it cannot start one, and Unsupported on Windows.
[[noreturn]] void run_in_place(const std::vector<std::string>& command,
                               const std::map<std::string, std::string>& variables, const std::function<void()>& tick,
                               const std::function<void()>& at_end);

// Lets the process open as many files and sockets as the system allows it.
void raise_open_file_limit();

// Sets a variable unless it is set already.
void set_environment_default(const char* name, const std::string& value);

}  // namespace lw
