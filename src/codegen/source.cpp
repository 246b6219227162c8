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

}  // namespace lw::codegen
