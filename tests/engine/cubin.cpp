#include "engine/cubin.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace lw::test {
namespace {

template <typename T>
T read(std::string_view bytes, size_t offset) {
  T value{};
  ensure(bytes.substr(offset).size() >= sizeof(T), "a cubin is whole");
  std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

// By the offsets of ELF's 64-bit headers.
std::string_view section_of(std::string_view elf, std::string_view name) {
  const auto header = [&](size_t section) {
    return elf.substr(read<uint64_t>(elf, 0x28) + section * read<uint16_t>(elf, 0x3A));
  };
  const auto contents = [&](size_t section) {
    return elf.substr(read<uint64_t>(header(section), 0x18), read<uint64_t>(header(section), 0x20));
  };
  const std::string_view names = contents(read<uint16_t>(elf, 0x3E));
  for (size_t section = 0; section < read<uint16_t>(elf, 0x3C); ++section) {
    const std::string_view own = names.substr(read<uint32_t>(header(section), 0));
    if (own.substr(0, own.find('\0')) == name) return contents(section);
  }
  return {};
}

}  // namespace

// An entry has a format, an attribute and 16 bits. In one format those count further bytes: here a symbol and a value.
Resources resources_of(std::string_view cubin) {
  constexpr uint8_t kWithBytes = 4;
  constexpr uint8_t kFrameSize = 0x11;
  constexpr uint8_t kRegisterCount = 0x2F;
  Resources resources;
  for (std::string_view rest = section_of(cubin, ".nv.info"); !rest.empty();) {
    const auto attribute = read<uint8_t>(rest, 1);
    if (attribute == kRegisterCount) resources.registers = std::max(resources.registers, read<uint32_t>(rest, 8));
    if (attribute == kFrameSize) resources.stack_bytes += read<uint32_t>(rest, 8);
    rest = rest.substr(4 + (read<uint8_t>(rest, 0) == kWithBytes ? read<uint16_t>(rest, 2) : 0));
  }
  return resources;
}

}  // namespace lw::test
