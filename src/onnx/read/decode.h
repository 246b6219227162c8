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

Signature decode_signature(const Graph& graph, int64_t ir_version, std::vector<size_t>& untyped_outputs);

// A TypeProto. `subject` is what has the type, for messages.
TensorInfo decode_type(std::string_view message, const std::string& subject);

// What a graph says of its values, or of one of them.
std::unordered_map<std::string_view, TensorInfo> declared_types(const Graph& graph);
std::optional<TensorInfo> declared_type(const Graph& graph, std::string_view name);

}  // namespace lw::onnx
