#include "cli/console.h"

#include <cstdio>
#include <string>

#include "base/error.h"

namespace lw::cli {
namespace {

bool write(std::FILE* stream, const std::string& line) {
  return std::fwrite(line.data(), 1, line.size(), stream) == line.size() && std::fflush(stream) == 0;
}

}  // namespace

void print_line(std::string_view line) {
  if (!write(stdout, text("{}\n", line))) fail(ErrorKind::File, "cannot write to standard output");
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
  write(stderr, line + '\n');
}

}  // namespace lw::cli
