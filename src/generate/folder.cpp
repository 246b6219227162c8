#include "generate/folder.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/paths.h"

namespace lw::generate {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

bool has_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// The Hugging Face hub keeps a model's ONNX files in a folder of their own.
std::optional<fs::path> find_model(const fs::path& folder, const char* name) {
  for (const fs::path& path : {folder / name, folder / "onnx" / name}) {
    if (has_file(path)) return path;
  }
  return std::nullopt;
}

Tokens tokens_in(const Json& value) {
  if (value.is_null()) return {};
  return value.is_array() ? value.get<Tokens>() : Tokens{value.get<int64_t>()};
}

// Calls `read` with the file's object, if there is such a file.
template <typename Read>
void read_config(const fs::path& path, const Read& read) {
  if (!has_file(path)) return;
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorKind::File, "cannot read {}", printable(path.string()));
  try {
    read(Json::parse(file));
  } catch (const Json::exception& error) {
    fail(ErrorKind::InvalidModel, "{}: {}", printable(path.string()), printable(error.what()));
  }
}

// What it leaves out, or sets to null, stays as it is.
void read_settings(const Json& config, Folder& folder) {
  const auto take = [&](const char* key, auto& setting, const auto& convert) {
    if (const Json value = config.value(key, Json()); !value.is_null()) setting = convert(value);
  };
  const auto integer = [](const Json& value) { return value.get<int64_t>(); };
  take("eos_token_id", folder.stop_tokens, tokens_in);
  take("suppress_tokens", folder.suppressed, tokens_in);
  take("begin_suppress_tokens", folder.suppressed_at_first, tokens_in);
  take("decoder_start_token_id", folder.start_token, integer);
  take("forced_bos_token_id", folder.forced_first, integer);
  take("repetition_penalty", folder.repetition_penalty, [](const Json& value) { return value.get<double>(); });
}

}  // namespace

Folder::Folder(const fs::path& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored))
    fail(ErrorKind::File, "{} is no folder; give the one that the model was exported to", printable(path.string()));
  // The second has all that counts, where there is one.
  const fs::path settings = path / "generation_config.json";
  read_config(has_file(settings) ? settings : path / "config.json",
              [&](const Json& config) { read_settings(config, *this); });
  read_config(path / "genai_config.json", [&](const Json& config) {
    read_settings(config.at("model"), *this);
    read_settings(config.value("search", Json::object()), *this);
    const auto file_of = [&](const char* part) {
      return path / path_of(config.at("model").at(part).at("filename").get<std::string>());
    };
    decoder = file_of("decoder");
    if (config.at("model").contains("encoder")) encoder = file_of("encoder");
  });
  if (!decoder.empty()) return;

  encoder = find_model(path, "encoder_model.onnx");
  std::optional<fs::path> found = find_model(path, "decoder_model_merged.onnx");
  if (!found) first_decoder = find_model(path, "decoder_model.onnx");
  if (first_decoder) found = find_model(path, "decoder_with_past_model.onnx");
  if (!found && !first_decoder) found = find_model(path, "model.onnx");
  if (!found) {
    fail(ErrorKind::File,
         "{} has no decoder with a past: expected genai_config.json, model.onnx, decoder_model_merged.onnx, or "
         "decoder_model.onnx with decoder_with_past_model.onnx",
         printable(path.string()));
  }
  decoder = *found;
  if (encoder && !start_token)
    fail(ErrorKind::InvalidModel, "{}: its configuration gives no decoder_start_token_id", printable(path.string()));
}

}  // namespace lw::generate
