#include "onnx/metadata.h"

#include "base/error.h"
#include "onnx/read/wire.h"

namespace lw::onnx {
namespace {

std::string text_at(std::string_view message, uint32_t number) {
  return std::string(find_field(message, number).value_or(""));
}

Metadata decode(std::string_view message) {
  enum : uint8_t { kProducerName = 2, kProducerVersion, kDomain, kVersion, kDescription, kGraph, kProperty = 14 };
  enum : uint8_t { kGraphName = 2, kGraphDescription = 10 };
  enum : uint8_t { kKey = 1, kValue };

  const std::string_view graph = find_field(message, kGraph).value_or("");
  Metadata metadata{text_at(message, kProducerName), text_at(message, kProducerVersion),
                    text_at(message, kDomain),       text_at(message, kDescription),
                    text_at(graph, kGraphName),      text_at(graph, kGraphDescription)};
  for (Fields fields(message); fields.next();) {
    if (fields.number() == kVersion) {
      metadata.version = fields.integer();
    } else if (fields.number() == kProperty) {
      const std::string_view property = fields.bytes();
      metadata.properties.emplace_back(text_at(property, kKey), text_at(property, kValue));
    }
  }
  return metadata;
}

}  // namespace

Metadata read_metadata(const Model& model) {
  try {
    return decode({reinterpret_cast<const char*>(model.bytes.data()), model.bytes.size()});
  } catch (const protozero::exception&) {
    fail(ErrorKind::InvalidModel, "{}: its metadata is malformed", model.name);
  }
}

}  // namespace lw::onnx
