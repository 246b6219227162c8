#include "base/dump.h"

#include <atomic>

#include "base/format.h"
#include "base/os.h"
#include "base/paths.h"

namespace lw {

void dump(std::string_view name, const std::function<std::string()>& contents) {
  static std::atomic<int> count = 0;
  if (const auto folder = environment("LANEWAY_DUMP")) {
    write_file_atomically(path_of(*folder) / text("{:04}-{}", count++, name), contents());
  }
}

}  // namespace lw
