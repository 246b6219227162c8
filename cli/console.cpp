#include "cli/console.h"

#include <cstdio>
#include <string>

#include "base/error.h"
#include "base/os.h"

namespace lw::cli {

void print_line(std::string_view line) {
  if (!print(stdout, text("{}\n", line))) fail(ErrorKind::File, "cannot write to standard output");
}

void print_error(std::string_view message) {
  std::string line = "laneway: error: ";
  while (true) {
    const size_t end = message.find('\n');
    line += message.substr(0, end);
    const size_t next = message.find_first_not_of("\n ", end);
    if (next == std::string_view::npos) break;
    line += line.ends_with(':') ? " " : "; ";
    message.remove_prefix(next);
  }
  print(stderr, line + '\n');
}

}  // namespace lw::cli
