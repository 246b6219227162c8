#pragma once

#include <string_view>

#include "onnx/document.h"
#include "onnx/read/storage.h"

namespace lw::onnx {

// The fields of a ModelProto, of which the large ones are still encoded.
struct Outline {
  int64_t ir_version = 0;
  std::optional<std::string_view> graph;
  std::vector<std::string_view> opsets;
  std::vector<std::string_view> functions;
};

// These throw Error, or protozero::exception for malformed bytes.
Outline decode_outline(std::string_view message);
Document decode_document(const Outline& outline, Storage& storage);

// `graph` is what `message` decodes to.
Signature decode_signature(std::string_view message, const Graph& graph);

}  // namespace lw::onnx
