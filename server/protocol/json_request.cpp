#include <simdjson.h>

#include <charconv>
#include <cmath>

#include "base/decimal.h"
#include "server/protocol/json.h"
#include "server/protocol/parameters.h"

namespace lw::server {
namespace {

using JsonValue = simdjson::ondemand::value;
using JsonObject = simdjson::ondemand::object;
using JsonArray = simdjson::ondemand::array;

// A parser keeps several times the size of the largest text that it has read.
constexpr size_t kLargestTextForKeptParser = size_t{1} << 20U;

template <typename T>
T expect(JsonValue value, std::string_view key, const char* expected) {
  T result;
  const simdjson::error_code error = value.get(result);
  if (error == simdjson::INCORRECT_TYPE || error == simdjson::NUMBER_ERROR || error == simdjson::NUMBER_OUT_OF_RANGE) {
    refuse(Status::Invalid, "expected {} for {}", expected, quote(key));
  }
  if (error != simdjson::SUCCESS) throw simdjson::simdjson_error(error);
  return result;
}

// A scalar as it is written, or the bracket that opens any other value.
std::string_view token_of(JsonValue value) { return trim_spaces(value.raw_json_token()); }

// JavaScript's BigInt and protobuf's 64-bit integers come in quotes.
template <typename T>
std::optional<T> parse_json_integer(std::string_view token) {
  return parse_integer<T>(token.starts_with('"') ? token.substr(1, token.size() - 2) : token);
}

template <typename T>
T expect_integer(JsonValue value, std::string_view key, const char* expected) {
  const std::optional<T> number = parse_json_integer<T>(token_of(value));
  if (!number) refuse(Status::Invalid, "expected {} for {}, got {}", expected, quote(key), printable(token_of(value)));
  return *number;
}

// Serialisers write null for a member that is not set.
bool is_unset(JsonValue value) { return token_of(value) == "null"; }

template <typename Visit>
void for_each_member(JsonObject& object, const Visit& visit) {
  for (simdjson::ondemand::field member : object) {
    const std::string_view key = member.unescaped_key();
    if (!is_unset(member.value())) visit(key, member.value());
  }
}

void check_depth(int depth) {
  if (depth > kDeepestJson) refuse(Status::Invalid, "the JSON is nested more than {} deep", kDeepestJson);
}

// The parser checks only what is read.
void pass_over(JsonValue value, int depth) {  // NOLINT(misc-no-recursion)
  using Type = simdjson::ondemand::json_type;
  check_depth(depth);
  const Type type = value.type();
  if (type == Type::array) {
    for (const JsonValue item : value.get_array()) pass_over(item, depth + 1);
  } else if (type == Type::object) {
    for (simdjson::ondemand::field member : value.get_object()) pass_over(member.value(), depth + 1);
  } else if (type == Type::number) {
    expect<double>(value, "a value", "a number");
  } else if (type == Type::boolean) {
    expect<bool>(value, "a value", "true or false");
  } else if (type == Type::null && !value.is_null()) {
    throw simdjson::simdjson_error(simdjson::N_ATOM_ERROR);
  }
}

struct JsonParameter {
  std::string_view name;
  JsonValue value;

  bool is_text() const { return token_of(value).starts_with('"'); }
  std::string_view text() const { return expect<std::string_view>(value, name, "a string"); }
  bool flag() const { return expect<bool>(value, name, "true or false"); }
  uint64_t number(const char* expected) const { return expect_integer<uint64_t>(value, name, expected); }
};

// `visit` says whether it has read the parameter.
template <typename Visit>
void read_parameters(JsonValue value, int depth, const Visit& visit) {
  auto parameters = expect<JsonObject>(value, "parameters", "an object");
  for_each_member(parameters, [&](std::string_view key, JsonValue item) {
    if (!visit(key, item)) pass_over(item, depth + 1);
  });
}

template <typename Visit>
void read_document(std::string_view json, const Visit& visit) {
  thread_local simdjson::ondemand::parser kept;
  simdjson::ondemand::parser fresh;
  const simdjson::padded_string padded(without_byte_order_mark(json));
  simdjson::ondemand::document document;
  if (const auto error = (json.size() <= kLargestTextForKeptParser ? kept : fresh).iterate(padded).get(document)) {
    refuse(Status::Invalid, "the body is not valid JSON: {}", simdjson::error_message(error));
  }
  try {
    if (document.type() != simdjson::ondemand::json_type::object) refuse(Status::Invalid, "expected a JSON object");
    JsonObject root = document.get_object();
    for_each_member(root, visit);
    if (document.current_location().error() == simdjson::SUCCESS) refuse(Status::Invalid, "text follows the JSON");
  } catch (const simdjson::simdjson_error& error) {
    const char* place = nullptr;
    if (document.current_location().get(place) != simdjson::SUCCESS) place = padded.data() + padded.size();
    refuse(Status::Invalid, "the body is not valid JSON near byte {}: {}", place - padded.data(), error.what());
  }
}

template <typename T>
bool parse_float(std::string_view token, T& number) {
  // Jackson and protobuf put the numbers that JSON lacks in quotes.
  if (token == R"("NaN")" || token == R"("Infinity")" || token == R"("-Infinity")") {
    token = token.substr(1, token.size() - 2);
  }
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
  if (end != token.data() + token.size()) return false;
  if (error != std::errc::result_out_of_range) return error == std::errc();
  // A number that is too small rounds to 0.
  long double wide = 1;
  std::from_chars(token.data(), token.data() + token.size(), wide);
  if (std::abs(wide) >= 1) return false;
  number = static_cast<T>(wide);
  return true;
}

// From the text itself, so that 64-bit integers stay exact, floats are rounded once, and NaN and Infinity are read.
template <typename T>
bool parse_number(std::string_view token, T& number) {
  if constexpr (std::is_class_v<T>) {
    float wide = 0;
    if (!parse_float(token, wide)) return false;
    number = T(wide);
    return std::isfinite(static_cast<float>(number)) == std::isfinite(wide);
  } else if constexpr (std::is_integral_v<T>) {
    // Nearly all are plain digits, which this reads faster.
    const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
    if (error == std::errc() && end == token.data() + token.size()) return true;
    const std::optional<T> whole = parse_json_integer<T>(token);
    number = whole.value_or(0);
    return whole.has_value();
  } else {
    return parse_float(token, number);
  }
}

// Data of rank 0 may come without brackets.
template <typename Add>
void for_each_element(JsonValue value, int depth, const Add& add) {  // NOLINT(misc-no-recursion)
  const std::string_view token = token_of(value);
  if (!token.starts_with('[')) return add(value, token);
  check_depth(depth);
  for (const JsonValue item : value.get_array()) for_each_element(item, depth + 1, add);
}

Bytes read_elements(JsonValue array, const WireTensor& input) {
  constexpr int kDepth = 4;
  std::string data;
  size_t found = 0;
  const auto read = [&](const auto& append) {
    for_each_element(array, kDepth, [&](JsonValue item, std::string_view token) {
      if (!append(item, token)) {
        refuse(Status::Invalid, "input {}: element {} is {}, which is no {}", quote(input.name), found,
               printable(token), datatype_of(input.dtype)->name);
      }
      ++found;
    });
  };
  if (input.dtype == DType::String) {
    read([&](JsonValue item, std::string_view token) {
      if (token.starts_with('"')) append_string(data, item.get_string());
      return token.starts_with('"');
    });
  } else if (input.dtype == DType::Bool) {
    read([&](JsonValue /*item*/, std::string_view token) {
      const int number = token == "true" ? 1 : (token == "false" ? 0 : parse_integer<int>(token).value_or(-1));
      data += static_cast<char>(number);
      return number == 0 || number == 1;
    });
  } else {
    visit_storage(input.dtype, [&](auto number) {
      read([&](JsonValue /*item*/, std::string_view token) {
        const bool is_number = parse_number(token, number);
        data.append(reinterpret_cast<const char*>(&number), sizeof(number));
        return is_number;
      });
    });
  }
  if (found != count_elements(input)) {
    refuse(Status::Invalid, "input {}: the shape {} has {} elements, and the data has {}", quote(input.name),
           format_shape(input.shape), count_elements(input), found);
  }
  return Bytes::own(std::move(data));
}

Shape read_sizes(JsonValue value) {
  Shape shape;
  for (const JsonValue size : expect<JsonArray>(value, "shape", "an array")) {
    check_count(shape.size(), kHighestRank, "dimensions in a shape");
    shape.push_back(expect_integer<int64_t>(size, "shape", "whole numbers"));
  }
  return shape;
}

// Takes its binary data from the front of `binary`.
WireTensor read_input(JsonObject object, Bytes& binary) {
  std::optional<std::string_view> name;
  std::optional<std::string_view> datatype;
  std::optional<Shape> shape;
  std::optional<uint64_t> binary_size;
  SharedSpan shared;
  bool has_data = false;
  for_each_member(object, [&](std::string_view key, JsonValue value) {
    if (key == "name") {
      name = expect<std::string_view>(value, key, "a string");
    } else if (key == "datatype") {
      datatype = expect<std::string_view>(value, key, "a string");
    } else if (key == "shape") {
      shape = read_sizes(value);
    } else if (key == "data") {
      if (std::exchange(has_data, true)) refuse(Status::Invalid, "an input has \"data\" twice");
    } else if (key == "parameters") {
      read_parameters(value, 4, [&](std::string_view parameter, JsonValue item) {
        if (parameter == "binary_data_size")
          binary_size = expect_integer<uint64_t>(item, parameter, "a number of bytes");
        return parameter == "binary_data_size" || read_span_parameter(JsonParameter{parameter, item}, shared);
      });
    } else {
      pass_over(value, 4);
    }
  });
  if (!name) refuse(Status::Invalid, "an input has no \"name\"");
  if (!datatype || !shape)
    refuse(Status::Invalid, "input {} has no \"{}\"", quote(*name), shape ? "datatype" : "shape");
  const bool is_shared = shared.is_given(*name);
  if (is_shared && (binary_size || has_data))
    refuse(Status::Invalid, "input {} has both data and shared memory", quote(*name));
  if (!is_shared && binary_size.has_value() == has_data) {
    refuse(Status::Invalid, R"(input {} needs either "data" or the parameter "binary_data_size")", quote(*name));
  }

  WireTensor input{std::string(*name), parse_datatype(*datatype, *name), std::move(*shape)};
  input.shared = std::move(shared);
  if (is_shared) return input;
  if (binary_size) {
    if (*binary_size > binary.view.size()) {
      refuse(Status::Invalid, "input {} claims {} bytes, and {} are left after Inference-Header-Content-Length",
             quote(*name), *binary_size, binary.view.size());
    }
    input.data = {binary.view.substr(0, *binary_size), binary.owner};
    binary.view.remove_prefix(*binary_size);
  } else {
    // The data may come ahead of its type, so it is read in a second pass.
    object.reset().value();
    for (simdjson::ondemand::field member : object) {
      if (member.key() == "data" && !is_unset(member.value())) input.data = read_elements(member.value(), input);
    }
  }
  settle(input);
  return input;
}

WantedOutput read_wanted_output(JsonObject object) {
  std::optional<std::string_view> name;
  WantedOutput output;
  for_each_member(object, [&](std::string_view key, JsonValue value) {
    if (key == "name") {
      name = expect<std::string_view>(value, key, "a string");
    } else if (key == "parameters") {
      read_parameters(value, 4, [&](std::string_view parameter, JsonValue item) {
        if (parameter == "binary_data") output.is_binary = expect<bool>(item, parameter, "true or false");
        return parameter == "binary_data" || read_output_parameter(JsonParameter{parameter, item}, output);
      });
    } else {
      pass_over(value, 4);
    }
  });
  if (!name) refuse(Status::Invalid, "an output has no \"name\"");
  output.name = *name;
  return output;
}

bool read_region_member(std::string_view key, JsonValue value, RegionFacts& region) {
  if (key == "key" && !region.is_cuda) {
    region.key = expect<std::string_view>(value, key, "a string");
  } else if (key == "raw_handle" && region.is_cuda) {
    auto handle = expect<JsonObject>(value, key, "an object");
    for_each_member(handle, [&](std::string_view form, JsonValue item) {
      if (form != "b64") return pass_over(item, 3);
      region.key = from_base64(expect<std::string_view>(item, form, "a string"));
    });
  } else if (key == "offset" || key == "byte_size") {
    (key == "offset" ? region.offset : region.bytes) = expect_integer<uint64_t>(value, key, "a number of bytes");
  } else if (key == "device_id") {
    region.gpu = expect_integer<uint64_t>(value, key, "the number of a GPU");
  } else {
    return false;
  }
  return true;
}

}  // namespace

InferRequest decode_json_request(const Bytes& body, size_t json_bytes) {
  if (json_bytes > body.view.size()) {
    refuse(Status::Invalid, "Inference-Header-Content-Length is {}, and the body has only {} bytes", json_bytes,
           body.view.size());
  }
  InferRequest request;
  Bytes binary{body.view.substr(json_bytes), body.owner};
  read_document(body.view.substr(0, json_bytes), [&](std::string_view key, JsonValue value) {
    if (key == "id") {
      request.id = expect<std::string_view>(value, key, "a string");
    } else if (key == "inputs") {
      for (const JsonValue item : expect<JsonArray>(value, key, "an array")) {
        check_count(request.inputs.size(), kMostTensors, "inputs");
        request.inputs.push_back(read_input(expect<JsonObject>(item, key, "objects"), binary));
      }
    } else if (key == "outputs") {
      for (const JsonValue item : expect<JsonArray>(value, key, "an array")) {
        check_count(request.outputs.size(), kMostTensors, "outputs");
        request.outputs.push_back(read_wanted_output(expect<JsonObject>(item, key, "objects")));
      }
    } else if (key == "parameters") {
      read_parameters(value, 2, [&](std::string_view name, JsonValue item) {
        if (name == "binary_data_output") request.wants_binary = expect<bool>(item, name, "true or false");
        return name == "binary_data_output" || read_request_parameter(JsonParameter{name, item}, request);
      });
    } else {
      pass_over(value, 2);
    }
  });
  if (!binary.view.empty()) refuse(Status::Invalid, "{} bytes of the body belong to no input", binary.view.size());
  return request;
}

void decode_json_arguments(std::string_view body, Call& call) {
  if (trim_spaces(without_byte_order_mark(body)).empty()) return;
  read_document(body, [&](std::string_view key, JsonValue value) {
    if (key == "ready") {
      call.only_ready = expect<bool>(value, key, "true or false");
    } else if (key == "parameters" && call.verb == Verb::Load) {
      read_parameters(value, 2, [](std::string_view name, JsonValue /*item*/) -> bool { refuse_load_parameter(name); });
    } else if (call.verb != Verb::RegisterRegion || !read_region_member(key, value, call.region)) {
      pass_over(value, 2);
    }
  });
}

void check_json_object(std::string_view body) {
  read_document(body, [](std::string_view /*key*/, JsonValue value) { pass_over(value, 2); });
}

bool is_utf8(std::string_view text) { return simdjson::validate_utf8(text.data(), text.size()); }

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

}  // namespace lw::server
