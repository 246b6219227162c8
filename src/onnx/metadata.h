#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "onnx/model.h"

namespace lw::onnx {

// What a file says about itself.
struct Metadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::optional<int64_t> version;
  std::vector<std::pair<std::string, std::string>> properties;
};

// Throws InvalidModel.
Metadata read_metadata(const Model& model);

}  // namespace lw::onnx
