// Some of a model's nodes as an ONNX model of their own, for ONNX Runtime.
#pragma once

#include "onnx/part.h"

namespace lw::onnx {

struct RegionModel {
  std::string bytes;
  Signature signature;           // only its names; the outputs' types are left for ONNX Runtime to infer
  std::vector<size_t> sources;   // the inputs, as positions in the frontier
  std::vector<Tensor> resident;  // the constants in `bytes`, and the external data that it points to
  std::vector<std::pair<std::string, Tensor>> weights;  // large initializers, which a session may read where they lie
};

RegionModel encode_region(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                          const Names& results);

// Encoded types, for ValueType::foreign. Element types have ONNX's numbers.
std::string tensor_type(int element, const std::optional<std::vector<Dim>>& shape = {});
std::string sequence_type(const std::string& element);
std::string optional_type(const std::string& element);
std::string map_type(int key, const std::string& value);
std::string encode_type(const TensorInfo& info);

// Takes nothing, and gives an empty sequence of this type.
RegionModel encode_empty_sequence(DType element);

}  // namespace lw::onnx
