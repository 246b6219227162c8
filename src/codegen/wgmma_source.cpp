#include "codegen/wgmma_source.h"

#include <vector>

#include "base/format.h"
#include "ir/op.h"

namespace lw::codegen {
namespace {

std::string_view k_and_types(DType type) {
  switch (type) {
    case DType::Float32: return "k8.f32.tf32.tf32";
    case DType::Float16: return "k16.f32.f16.f16";
    case DType::BFloat16: return "k16.f32.bf16.bf16";
    case DType::Float8E4M3FN: return "k32.f32.e4m3.e4m3";
    case DType::UInt8: return "k32.s32.u8.s8";
    default: return "k32.s32.s8.s8";
  }
}

}  // namespace

std::string generate_wgmma(std::string_view name, const Wgmma& instruction) {
  const auto& [type, columns, is_left_in_registers, is_right_transposed] = instruction;
  const bool sums_floats = !ir::is_byte(type);
  int count = 0;
  const auto operands = [&](int more) {
    std::vector<int> numbers(more);
    for (int& number : numbers) number = count++;
    return join(numbers, ", ", [](int number) { return text("%{}", number); });
  };
  std::vector<std::string> sums;
  sums.reserve(columns / 2);
  for (int i = 0; i < columns / 2; ++i)
    sums.push_back(text("\"+{}\"(c[{}][{}])", sums_floats ? 'f' : 'r', i / 4, i % 4));

  std::string list = text("{{{}}}", operands(columns / 2));
  list += is_left_in_registers ? text(", {{{}}}", operands(4)) : ", " + operands(1);
  list += text(", {}, adds{}", operands(1), sums_floats ? ", 1, 1" : "");
  if (is_half(type)) list += text("{}, {}", is_left_in_registers ? "" : ", 0", is_right_transposed ? 1 : 0);
  return text(
      "static LW_DEVICE void {}({} (&c)[{}][4], {}, u64 b, bool accumulates) {{\n"
      "asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, {}, 0; wgmma.mma_async.sync.aligned.m64n{}{} {}; }}\"\n"
      ": {}\n: {}, \"l\"(b), \"r\"(u32(accumulates)));\n}}\n",
      name, sums_floats ? "float" : "i32", columns / 8, is_left_in_registers ? "const u32 (&a)[4]" : "u64 a",
      operands(1), columns, k_and_types(type), list, join(sums),
      is_left_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace lw::codegen
