#pragma once

#include <filesystem>
#include <string_view>
#include <unordered_map>

#include "base/file_copy.h"
#include "onnx/document.h"

namespace lw::onnx {

// Holds copies of a model's file and of its external data, and decodes the tensors in them.
class Storage {
 public:
  // `model_path` is empty for a model in memory, and `data_folder` where the data lies beside the model.
  Storage(std::filesystem::path model_path, FileCopy model, std::filesystem::path data_folder)
      : model_path_(std::move(model_path)), model_(std::move(model)), data_folder_(std::move(data_folder)) {}

  StoredTensor decode_tensor(std::string_view message);

  // Once all are decoded. Tensors may share external data, and evicting one must not take another's elements.
  void pin_overlapping_tensors();

  // Throws FileChanged unless all the copies are of the files as they are now.
  void check_unchanged() const;

  std::string fingerprint() const;
  bool has_external_data() const { return !files_.empty(); }

  // The elements of a tensor that has been decoded; nothing unless they are external.
  std::optional<std::span<const std::byte>> external_bytes(std::string_view message) const;

 private:
  struct Encoded;
  struct DataFile {
    std::filesystem::path path;
    FileCopy copy;
  };

  struct External {
    std::span<const std::byte> bytes;
    Tensor tensor;
  };

  Tensor make_tensor(const Encoded& encoded, DType dtype) const;
  void copy_data_file(std::string_view location);
  const FileCopy& data_file(const Encoded& encoded) const;
  std::span<const std::byte> external_bytes(const Encoded& encoded) const;
  std::filesystem::path resolve(std::string_view location) const;

  std::filesystem::path model_path_;
  FileCopy model_;
  std::filesystem::path data_folder_;
  std::vector<DataFile> files_;  // in the order of their first use
  std::unordered_map<std::string_view, size_t> by_location_;
  std::vector<External> external_;
};

}  // namespace lw::onnx
