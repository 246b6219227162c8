#include "base/dtype.h"

#include <array>
#include <utility>

namespace lw {
namespace {

constexpr std::array<std::pair<DType, std::string_view>, 13> kNames{{
    {DType::Float32, "float32"},
    {DType::Float16, "float16"},
    {DType::BFloat16, "bfloat16"},
    {DType::Float64, "float64"},
    {DType::Bool, "bool"},
    {DType::Int8, "int8"},
    {DType::Int16, "int16"},
    {DType::Int32, "int32"},
    {DType::Int64, "int64"},
    {DType::UInt8, "uint8"},
    {DType::UInt16, "uint16"},
    {DType::UInt32, "uint32"},
    {DType::UInt64, "uint64"},
}};

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  for (const auto& [type, name] : kNames) {
    if (static_cast<int64_t>(type) == code) return type;
  }
  return std::nullopt;
}

std::string_view name_of(DType type) {
  for (const auto& [candidate, name] : kNames) {
    if (candidate == type) return name;
  }
  return "unknown";
}

size_t size_of(DType type) {
  return visit_storage(type, [](auto element) { return sizeof(element); });
}

}  // namespace lw
