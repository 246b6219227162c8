#pragma once

#include <string>
#include <string_view>

#include "base/dtype.h"

namespace lw::codegen {

// 64 rows by `columns`, over 32 bytes of K. Each warp's share of the sums has mma.sync's layout.
struct Wgmma {
  DType type = DType::Float16;  // of the left operand
  int columns = 0;
  bool is_left_in_registers = false;
  bool is_right_transposed = false;
};

// A static member function `name(sums, left, right, accumulates)`, whose operands are descriptors or registers.
std::string generate_wgmma(std::string_view name, const Wgmma& instruction);

}  // namespace lw::codegen
