// The model files that the command's paths lead to.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "server/config/model_config.h"

namespace lw::server {

struct VersionFile {
  std::filesystem::path path;         // empty for an ensemble, and for a generator of several files
  std::filesystem::path text_folder;  // with its tokenizer.json, if it has one
  std::string stamp;                  // changes with the files

  bool operator==(const VersionFile&) const = default;
};

struct Source {
  std::string name;
  std::filesystem::path path;               // a file, or a folder of versions
  std::map<int64_t, VersionFile> versions;  // those that its version_policy chooses
  ModelConfig config;
  std::string refusal;  // why its config.pbtxt keeps it from being served; otherwise it has a version

  bool operator==(const Source&) const = default;
};

struct Listing {
  std::vector<Source> sources;                 // by name
  std::vector<std::filesystem::path> skipped;  // folders with versions or a configuration, but no ONNX file
};

// Each path is a file, a model's folder, or a folder of either. One of the first two may follow NAME=. Throws where one
// is missing, or two models have one name.
Listing list_sources(const std::vector<std::string>& paths);

}  // namespace lw::server
