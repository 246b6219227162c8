#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "server/protocol/json.h"

namespace lw::server {
namespace {

// The shortest text that reads back as the same number. JSON has no NaN or infinity: they are spelt as Python does.
template <typename T>
void append_number(std::string& json, T number) {
  if constexpr (std::is_class_v<T>) {
    append_number(json, static_cast<float>(number));
  } else {
    std::array<char, 32> digits{};
    const std::string_view written(digits.data(),
                                   std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    if constexpr (std::is_integral_v<T>) {
      json += written;
    } else if (std::isfinite(number)) {
      json.append(written).append(written.find_first_of(".e") == std::string_view::npos ? ".0" : "");
    } else {
      json += std::isnan(number) ? "NaN" : (number < 0 ? "-Infinity" : "Infinity");
    }
  }
}

// Each is followed by a comma.
void append_elements(std::string& json, const WireTensor& tensor) {
  const std::string_view data = tensor.data.view;
  if (tensor.dtype == DType::String) {
    for (const std::string_view element : split_strings(tensor)) {
      if (!is_utf8(element)) {
        refuse(Status::Invalid, "output {} is not UTF-8, which JSON needs; ask for binary_data", quote(tensor.name));
      }
      json.append(json_string(element)) += ',';
    }
  } else if (tensor.dtype == DType::Bool) {
    for (const char element : data) json += element != 0 ? "true," : "false,";
  } else {
    visit_storage(tensor.dtype, [&](auto number) {
      for (size_t offset = 0; offset < data.size(); offset += sizeof(number)) {
        std::memcpy(static_cast<void*>(&number), &data[offset], sizeof(number));
        append_number(json, number);
        json += ',';
      }
    });
  }
}

void close_array(std::string& json) {
  if (json.back() == ',') json.pop_back();
  json += ']';
}

}  // namespace

std::optional<size_t> encode_json_response(const InferResponse& response, Pieces& body) {
  std::string& json = body.tail();
  json += text(R"({{"model_name":{},"model_version":"{}",)", json_string(response.model), response.version);
  if (!response.id.empty()) json += text(R"("id":{},)", json_string(response.id));
  json += R"("outputs":[)";
  for (const WireTensor& output : response.outputs) {
    json += text(R"({{"name":{},"datatype":"{}","shape":[{}],)", json_string(output.name),
                 datatype_of(output.dtype)->name, join(output.shape, ","));
    if (const auto& [region, offset, bytes] = output.shared; region) {
      json +=
          text(R"("parameters":{{"shared_memory_region":{},"shared_memory_offset":{},"shared_memory_byte_size":{}}})",
               json_string(*region), offset, bytes.value_or(0));
    } else if (output.is_binary) {
      json += text(R"("parameters":{{"binary_data_size":{}}})", output.data.view.size());
    } else {
      json += R"("data":[)";
      append_elements(json, output);
      close_array(json);
    }
    json += "},";
  }
  close_array(json);
  json += '}';
  if (std::ranges::none_of(response.outputs, &WireTensor::is_binary)) return std::nullopt;

  const size_t json_bytes = body.size();
  for (const WireTensor& output : response.outputs) {
    if (output.is_binary) body.add(output.data);
  }
  return json_bytes;
}

}  // namespace lw::server
