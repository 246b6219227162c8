#pragma once

#include <cstdint>
#include <string_view>

namespace lw::test {

// Of a thread of a cubin's one kernel. Registers that spill go to its stack.
struct Resources {
  uint32_t registers = 0;
  uint32_t stack_bytes = 0;
};

Resources resources_of(std::string_view cubin);

}  // namespace lw::test
