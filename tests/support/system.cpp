#include "support/system.h"

#include <random>

#include "base/format.h"
#include "base/os.h"

namespace laneway::test {

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::random_device random;
  path_ = parent / lw::text("laneway-{:08x}{:08x}", random(), random());
  lw::write_file_atomically(path_ / "first", "");  // which makes a private folder
  std::filesystem::remove(path_ / "first");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace laneway::test
