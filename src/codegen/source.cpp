#include "codegen/source.h"

#include <bit>

namespace lw::codegen {

std::vector<int64_t> Arguments::pack_sizes(std::span<const int64_t> values) const {
  std::vector<int64_t> packed(buffers.size() + 1);
  for (const ir::Expr& size : sizes) packed.push_back(evaluate(size, values));
  if (range_slot) packed.emplace_back();
  return packed;
}

void Arguments::pack_addresses(const plan::Frame& frame, std::span<int64_t> packed) const {
  for (size_t i = 0; i < buffers.size(); ++i) packed[i] = reinterpret_cast<intptr_t>(frame.buffers[buffers[i]]);
  packed[buffers.size()] = reinterpret_cast<intptr_t>(frame.status);
  if (range_slot) packed.back() = *range_slot;
}

std::string_view stored_type(DType type) {
  switch (type) {
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    case DType::Float16: return "f16";
    case DType::BFloat16: return "bf16";
    case DType::Float8E4M3FN: return "e4m3";
    case DType::Bool:
    case DType::UInt8: return "u8";
    case DType::UInt16: return "u16";
    case DType::UInt32: return "u32";
    case DType::UInt64: return "u64";
    case DType::Int8: return "i8";
    case DType::Int16: return "i16";
    case DType::Int32: return "i32";
    case DType::Int64: return "i64";
    default: return {};
  }
}

std::string_view register_type(DType type) {
  if (type == DType::Bool) return "bool";
  return is_half(type) ? "float" : stored_type(type);
}

// By its bits, which is exact and also serves infinities and NaN.
std::string literal(ir::Number value, DType type) {
  if (type == DType::Float64) return text("bits_as<double>({:#x}ull)", std::bit_cast<uint64_t>(value));
  if (is_float(type)) return text("bits_as<float>({:#x}u)", std::bit_cast<uint32_t>(static_cast<float>(value.real)));
  return text("{}({:#x}ull)", register_type(type), std::bit_cast<uint64_t>(value));
}

std::string_view name_of(Math math) {
  return std::array{"Fma", "Split", "Warp", "Warpgroup"}.at(static_cast<size_t>(math));
}

Math warp_math(DType type, bool allows_tf32, const Target& target) {
  if (type == DType::Float16 || size_of(type) == 1) return Math::Warp;
  return target.has_tf32() && (type != DType::Float32 || allows_tf32) ? Math::Warp : Math::Fma;
}

std::string entry_point(int threads, int blocks, std::string_view parameters, std::string_view call,
                        bool has_prologue) {
  return text(
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ kernels::{} p, "
      "const __grid_constant__ Args a{}) {{\n{};\n}}\n",
      threads, blocks, kEntryPoint, parameters, has_prologue ? ", const __grid_constant__ PrologueArgs b" : "", call);
}

std::string generate_tuning_tasks(DType type) {
  return text(
      "#include \"tuning.cuh\"\nusing namespace lw;\n"
      "extern \"C\" __global__ void {}(const TuningArgs args) {{ run_tuning_task<{}>(args); }}\n",
      kEntryPoint, stored_type(type));
}

}  // namespace lw::codegen
