#pragma once

#include <laneway/laneway.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/half.h"

namespace lw {

enum class DType : uint8_t {
  Float32 = LANEWAY_FLOAT32,
  UInt8 = LANEWAY_UINT8,
  Int8 = LANEWAY_INT8,
  UInt16 = LANEWAY_UINT16,
  Int16 = LANEWAY_INT16,
  Int32 = LANEWAY_INT32,
  Int64 = LANEWAY_INT64,
  Bool = LANEWAY_BOOL,
  Float16 = LANEWAY_FLOAT16,
  Float64 = LANEWAY_FLOAT64,
  UInt32 = LANEWAY_UINT32,
  UInt64 = LANEWAY_UINT64,
  BFloat16 = LANEWAY_BFLOAT16,
};

// From ONNX's number for an element type; empty for the types that Laneway lacks.
std::optional<DType> dtype_from_code(int64_t code);

// NumPy's name: "float32".
std::string_view name_of(DType type);
size_t size_of(DType type);

constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
constexpr bool is_float(DType type) { return is_half(type) || type == DType::Float32 || type == DType::Float64; }
constexpr bool is_signed_integer(DType type) {
  return type == DType::Int8 || type == DType::Int16 || type == DType::Int32 || type == DType::Int64;
}

// Calls `visitor` with a value of the C++ type that stores `type`. Bool is stored as one byte.
template <typename Visitor>
decltype(auto) visit_storage(DType type, Visitor&& visitor) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in type.
  switch (type) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Float16: return visitor(Half{});
    case DType::BFloat16: return visitor(BHalf{});
    case DType::Bool:
    case DType::UInt8: return visitor(uint8_t{});
    case DType::UInt16: return visitor(uint16_t{});
    case DType::UInt32: return visitor(uint32_t{});
    case DType::UInt64: return visitor(uint64_t{});
    case DType::Int8: return visitor(int8_t{});
    case DType::Int16: return visitor(int16_t{});
    case DType::Int32: return visitor(int32_t{});
    case DType::Int64: return visitor(int64_t{});
  }
  // NOLINTEND(bugprone-branch-clone)
  fail(ErrorKind::InvalidArgument, "{} is not an element type", static_cast<int>(type));
}

}  // namespace lw
