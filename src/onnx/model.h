// An ONNX file, decoded. Tensors point into a copy of the file and keep it alive.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "base/tensor.h"

namespace lw::onnx {

struct Document;  // the nodes, initializers and opsets; only this folder and src/model look inside

struct Model {
  std::string name;                  // for messages: the file's name, printable
  std::filesystem::path path;        // empty for a model read from memory
  std::span<const std::byte> bytes;  // the encoded model, alive as long as `document`
  Signature signature;
  std::shared_ptr<const Document> document;
  std::vector<size_t> untyped_outputs;  // neither the file nor lowering gives their types, and the signature's are void
};

// These copy the model and its external data, which lies in `data_folder` if that is not empty, and else beside the
// file. They throw File, InvalidModel or Unsupported.
Model read_file(const std::filesystem::path& path, const std::filesystem::path& data_folder = {});
Model read_bytes(std::span<const std::byte> bytes, const std::filesystem::path& data_folder = {});

// Equal for models with the same bytes and the same external data, wherever they lie.
std::string fingerprint(const Model& model);

// The float type that holds most of the weights.
DType weight_type(const Model& model);

}  // namespace lw::onnx
