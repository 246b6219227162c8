// Values as bytes, between two processes of one binary. A struct lists its members in a static fields().
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/tensor.h"

namespace lw::cli {

template <typename T>
void encode(const T& value, std::string& bytes) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else if constexpr (std::is_same_v<T, Tensor>) {
    encode(value.dtype, bytes);
    encode(value.shape, bytes);
    bytes.append(static_cast<const char*>(value.data), value.bytes());
  } else if constexpr (requires { value.size(); }) {
    encode(value.size(), bytes);
    for (const auto& item : value) encode(item, bytes);
  } else {
    std::apply([&](const auto&... fields) { (encode(fields, bytes), ...); }, T::fields(value));
  }
}

inline void take_bytes(std::string_view& bytes, void* target, size_t count) {
  ensure(count <= bytes.size(), "a message between bench's processes is whole");
  std::memcpy(target, bytes.data(), count);
  bytes.remove_prefix(count);
}

// Takes one value off the front of `bytes`.
template <typename T>
T decode(std::string_view& bytes) {
  T value;
  if constexpr (std::is_trivially_copyable_v<T>) {
    take_bytes(bytes, &value, sizeof(T));
  } else if constexpr (std::is_same_v<T, Tensor>) {
    const auto dtype = decode<DType>(bytes);
    value = Tensor::allocate(dtype, decode<Shape>(bytes));
    take_bytes(bytes, value.data, value.bytes());
  } else if constexpr (requires { value.size(); }) {
    for (auto left = decode<size_t>(bytes); left > 0; --left) value.push_back(decode<typename T::value_type>(bytes));
  } else {
    std::apply([&]<typename... Field>(Field&... fields) { ((fields = decode<Field>(bytes)), ...); }, T::fields(value));
  }
  return value;
}

}  // namespace lw::cli
