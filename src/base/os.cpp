#include "base/os.h"

#include "base/error.h"

namespace lw {

void* SharedLibrary::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) {
    fail(ErrorKind::DeviceUnavailable, "{} lacks {}: it is too old, or another library", printable(name_), symbol);
  }
  return address;
}

}  // namespace lw
