// The model files that the command's paths lead to.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lw::server {

// What is used of a Triton config.pbtxt.
struct ModelConfig {
  std::string filename = "model.onnx";
  std::optional<int> max_batch_size;
  std::vector<std::string> ignored;  // the other settings

  bool operator==(const ModelConfig&) const = default;
};

struct Source {
  std::string name;
  std::string version;
  std::filesystem::path file;
  ModelConfig config;
  std::string problem;  // why it cannot be loaded, if that shows already
  std::string stamp;    // changes with the files

  bool operator==(const Source&) const = default;
};

struct Listing {
  std::vector<Source> sources;                 // the highest version of each, by name
  std::vector<std::filesystem::path> skipped;  // folders with versions, but none in ONNX
};

// Each path is a file, a model's folder of versions, or a folder of either. Throws where one is missing, or two models
// have one name.
Listing list_sources(const std::vector<std::string>& paths);

}  // namespace lw::server
