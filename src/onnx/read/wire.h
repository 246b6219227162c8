// Protocol Buffers' wire format. Malformed bytes throw protozero::exception.
#pragma once

#include <cstdint>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

namespace lw::onnx {

// The fields of one message, in turn. Unlike protozero's, the accessors check the wire type.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  // Moves to the next field, past this one if it was not read.
  bool next() {
    if (unread_) reader_.skip();
    start_ = reader_.data().data();
    unread_ = reader_.next();
    return unread_;
  }

  uint32_t number() const { return reader_.tag(); }

  int64_t integer() { return take(Wire::varint).get_int64(); }

  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  // The whole field, with its number.
  std::string_view encoded() {
    take(reader_.wire_type()).skip();
    return {start_, reader_.data().data()};
  }

  // A repeated field, packed or not.
  void append_to(std::vector<int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const int64_t value : take(Wire::length_delimited).get_packed_int64()) values.push_back(value);
  }

  void append_to(std::vector<float>& values) {
    if (!is_packed()) return values.push_back(take(Wire::fixed32).get_float());
    const auto packed = take(Wire::length_delimited).get_packed_float();
    values.insert(values.end(), packed.begin(), packed.end());
  }

  void append_to(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(take(Wire::fixed64).get_double());
    const auto packed = take(Wire::length_delimited).get_packed_double();
    values.insert(values.end(), packed.begin(), packed.end());
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  const char* start_ = nullptr;  // of the current field
  bool unread_ = false;
};

// The last field with this number, which holds bytes or a message.
inline std::optional<std::string_view> find_field(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == number) found = fields.bytes();
  }
  return found;
}

// The last field with this number, or 0.
inline int64_t integer_field(std::string_view message, uint32_t number) {
  int64_t found = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == number) found = fields.integer();
  }
  return found;
}

}  // namespace lw::onnx
