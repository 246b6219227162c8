#pragma once

#include <filesystem>
#include <string_view>
#include <unordered_map>

#include "base/os.h"
#include "onnx/document.h"

namespace lw::onnx {

// Decodes tensors, whose elements are in the model's own bytes or in files beside it.
class Storage {
 public:
  // `model_path` is empty for a model in memory.
  Storage(std::filesystem::path model_path, std::shared_ptr<const void> model_owner)
      : model_path_(std::move(model_path)), model_owner_(std::move(model_owner)) {}

  StoredTensor decode_tensor(std::string_view message);

  // In the order of their first use.
  const std::vector<FileBytes>& external_files() const { return files_; }

 private:
  struct Encoded;

  Tensor make_tensor(const Encoded& encoded, DType dtype);
  FileBytes external_bytes(const Encoded& encoded, std::optional<size_t> expected);
  std::filesystem::path resolve(std::string_view location) const;

  std::filesystem::path model_path_;
  std::shared_ptr<const void> model_owner_;
  std::vector<FileBytes> files_;
  std::unordered_map<std::string_view, size_t> by_location_;
};

}  // namespace lw::onnx
