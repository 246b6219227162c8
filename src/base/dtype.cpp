#include "base/dtype.h"

#include <array>
#include <utility>

namespace lw {
namespace {

constexpr std::array<std::pair<DType, std::string_view>, 26> kNames{{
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
    {DType::String, "string"},
    {DType::Float8E4M3FN, "float8_e4m3fn"},
    {DType::Float8E4M3FNUZ, "float8_e4m3fnuz"},
    {DType::Float8E5M2, "float8_e5m2"},
    {DType::Float8E5M2FNUZ, "float8_e5m2fnuz"},
    {DType::Float8E8M0FNU, "float8_e8m0fnu"},
    {DType::Int4, "int4"},
    {DType::UInt4, "uint4"},
    {DType::Int2, "int2"},
    {DType::UInt2, "uint2"},
    {DType::Sequence, "sequence"},
    {DType::Map, "map"},
    {DType::Optional, "optional"},
}};

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  const std::optional<DType> type = any_dtype_from_code(code);
  return type && is_plain(*type) ? type : std::nullopt;
}

std::optional<DType> any_dtype_from_code(int64_t code) {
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
  if (is_plain(type)) return visit_storage(type, [](auto element) { return sizeof(element); });
  if (type == DType::String) return sizeof(laneway_string);
  return is_container(type) ? 0 : 1;
}

}  // namespace lw
