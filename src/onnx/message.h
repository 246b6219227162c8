#pragma once

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "onnx/read/wire.h"

namespace lw::onnx {

// Writes Protocol Buffers' wire format.
class Message {
 public:
  Message& add(uint32_t field, std::string_view bytes) {
    protozero::pbf_writer(bytes_).add_bytes(field, bytes.empty() ? "" : bytes.data(),
                                            bytes.size());  // NOLINT(bugprone-suspicious-stringview-data-usage)
    return *this;
  }
  Message& add_integer(uint32_t field, int64_t number) {
    protozero::pbf_writer(bytes_).add_int64(field, number);
    return *this;
  }
  Message& add_float(uint32_t field, float number) {
    protozero::pbf_writer(bytes_).add_float(field, number);
    return *this;
  }
  Message& add_fields(std::string_view encoded) {
    bytes_ += encoded;
    return *this;
  }
  const std::string& bytes() const { return bytes_; }
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// The message, with what `change(number, bytes)` makes of the fields that have these numbers.
template <typename Change>
std::string rewrite(std::string_view message, std::initializer_list<uint32_t> numbers, const Change& change) {
  Message out;
  for (Fields fields(message); fields.next();) {
    if (const uint32_t number = fields.number(); std::ranges::count(numbers, number) > 0) {
      out.add(number, change(number, fields.bytes()));
    } else {
      out.add_fields(fields.encoded());
    }
  }
  return out.take();
}

}  // namespace lw::onnx
