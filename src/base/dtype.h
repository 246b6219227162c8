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

  // A model's inputs and outputs may be these too. They never reach the IR.
  String = LANEWAY_STRING,
  Float8E4M3FN = LANEWAY_FLOAT8_E4M3FN,
  Float8E4M3FNUZ = LANEWAY_FLOAT8_E4M3FNUZ,
  Float8E5M2 = LANEWAY_FLOAT8_E5M2,
  Float8E5M2FNUZ = LANEWAY_FLOAT8_E5M2FNUZ,
  Float8E8M0FNU = LANEWAY_FLOAT8_E8M0FNU,
  Int4 = LANEWAY_INT4,
  UInt4 = LANEWAY_UINT4,
  Int2 = LANEWAY_INT2,
  UInt2 = LANEWAY_UINT2,
  Sequence = LANEWAY_SEQUENCE,
  Map = LANEWAY_MAP,
  Optional = LANEWAY_OPTIONAL,
};

// Whether the engine computes with it.
constexpr bool is_plain(DType type) { return type <= DType::BFloat16 && type != DType::String; }
constexpr bool is_container(DType type) { return type >= DType::Sequence; }

// Whether its tensors are bytes that mean the same wherever they are copied.
constexpr bool is_flat(DType type) { return type != DType::String && !is_container(type); }

// From ONNX's number for an element type; empty unless it is a plain one.
std::optional<DType> dtype_from_code(int64_t code);

// From any laneway_dtype.
std::optional<DType> any_dtype_from_code(int64_t code);

// NumPy's name: "float32".
std::string_view name_of(DType type);

// 0 for a container.
size_t size_of(DType type);

constexpr bool is_half(DType type) { return type == DType::Float16 || type == DType::BFloat16; }
constexpr bool is_float(DType type) { return is_half(type) || type == DType::Float32 || type == DType::Float64; }
constexpr bool is_signed_integer(DType type) {
  return type == DType::Int8 || type == DType::Int16 || type == DType::Int32 || type == DType::Int64;
}

// Calls `visitor` with a value of the C++ type that stores a plain `type`. Bool is stored as one byte.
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
    default: break;
  }
  // NOLINTEND(bugprone-branch-clone)
  fail(ErrorKind::Unsupported, "only ONNX Runtime computes with {} values", name_of(type));
}

}  // namespace lw
