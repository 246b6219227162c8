#include "server/text_file.h"

#include "base/error.h"
#include "base/file_copy.h"
#include "server/protocol/json.h"

namespace lw::server {

std::string read_text_file(const std::filesystem::path& path) {
  const FileCopy file = copy_of_file(path);
  const std::string_view contents = file.contents();
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) {
    fail(ErrorKind::File, "{} is UTF-16; save it as UTF-8", quote(path.string()));
  }
  std::string lines(without_byte_order_mark(contents));
  // Otherwise a comment would run on to the end of a file whose lines end in a lone CR.
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\r' && lines[i + 1] != '\n') lines[i] = '\n';
  }
  return lines;
}

}  // namespace lw::server
