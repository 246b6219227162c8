// A folder as optimum or onnxruntime-genai exports it: which files are the models, and what its configuration says.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace lw::generate {

using Tokens = std::vector<int64_t>;

struct Folder {
  // Throws File or InvalidModel.
  explicit Folder(const std::filesystem::path& path);

  std::filesystem::path decoder;                       // it takes a past
  std::optional<std::filesystem::path> first_decoder;  // for the first step, where that is a model of its own
  std::optional<std::filesystem::path> encoder;

  std::optional<int64_t> start_token;   // of an encoder's decoder; else the prompt must have it
  std::optional<int64_t> forced_first;  // what must follow that
  Tokens stop_tokens;
  Tokens suppressed;
  Tokens suppressed_at_first;
  double repetition_penalty = 1;
};

}  // namespace lw::generate
