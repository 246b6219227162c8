// What a Triton config.pbtxt asks for.
#pragma once

#include <filesystem>

#include "server/protocol/documents.h"

namespace lw::server {

// A config.pbtxt that cannot be read or honoured. It keeps its own model from being served, and no other.
class ConfigError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void refuse_config(fmt::format_string<const Args&...> pattern, const Args&... args) {
  throw ConfigError("config.pbtxt: " + format_packed(pattern, fmt::make_format_args(args...)));
}

struct TensorConfig {
  std::string name;
  std::optional<DType> dtype;
  Shape dims;  // as clients see it, without a batch axis; empty for no setting
  TensorExtras extras;

  bool operator==(const TensorConfig&) const = default;
};

struct ModelConfig {
  std::string filename = "model.onnx";
  VersionPolicy version_policy;
  std::optional<int> max_batch_size;
  std::vector<TensorConfig> inputs;
  std::vector<TensorConfig> outputs;  // empty for all
  std::string precision;              // empty for no setting
  uint64_t timeout_microseconds = 0;  // this and the next are 0 for no limit
  size_t max_queue_size = 0;
  std::map<std::string, std::string> parameters;
  std::vector<std::string> ignored;  // settings that change no answer

  bool operator==(const ModelConfig&) const = default;
};

// That of a model's folder, or the defaults where it has none. Throws a ConfigError.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace lw::server
