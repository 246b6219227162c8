// What a Triton config.pbtxt asks for.
#pragma once

#include <array>
#include <filesystem>

#include "server/config/samples.h"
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

// An input that the server fills in for each request of a sequence.
struct Control {
  enum class Kind : uint8_t { Start, Ready, End, Id };  // Triton's numbers

  std::string input;
  Kind kind = Kind::Start;
  DType dtype = DType::Float32;
  std::array<double, 2> off_and_on{};

  bool operator==(const Control&) const = default;
};

struct SequenceState {
  Sample first;  // under the input's name
  std::string output;

  bool operator==(const SequenceState&) const = default;
};

struct SequenceConfig {
  uint64_t idle_microseconds = 1'000'000;
  std::vector<Control> controls;
  std::vector<SequenceState> states;

  bool operator==(const SequenceConfig&) const = default;
};

struct Warmup {
  std::string name;
  int64_t rows = 1;
  uint32_t count = 1;
  std::vector<Sample> inputs;

  bool operator==(const Warmup&) const = default;
};

struct ModelConfig {
  std::string filename = "model.onnx";
  VersionPolicy version_policy;
  std::optional<int> max_batch_size;
  std::vector<TensorConfig> inputs;
  std::vector<TensorConfig> outputs;  // empty for all
  std::string precision;              // empty for no setting
  std::string priority = "normal";
  Queueing queueing;
  std::optional<SequenceConfig> sequences;
  std::vector<EnsembleStep> steps;  // empty unless it is an ensemble
  std::vector<Warmup> warmups;
  std::map<std::string, std::string> parameters;
  std::vector<std::string> ignored;  // settings that change no answer

  bool operator==(const ModelConfig&) const = default;
};

void check_stays_in_folder(const char* setting, const std::filesystem::path& path);

// That of a model's folder, or the defaults where it has none. Throws a ConfigError.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace lw::server
