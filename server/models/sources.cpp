#include "server/models/sources.h"

#include <algorithm>
#include <charconv>

#include "base/os.h"
#include "base/paths.h"

namespace lw::server {
namespace {

namespace fs = std::filesystem;

std::optional<int64_t> version_of(const fs::path& folder) {
  const std::string digits = folder.filename().string();
  int64_t number = -1;
  const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  return end == digits.data() + digits.size() && number >= 0 ? std::optional(number) : std::nullopt;
}

std::vector<fs::path> children_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> children = list_folder(folder, error);
  std::erase_if(children, [](const fs::path& child) { return child.filename().string().starts_with('.'); });
  std::ranges::sort(children);
  return children;
}

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

std::string stamp_of(const fs::path& file) {
  std::error_code vanished;
  return text("{}:{}", fs::file_size(file, vanished), fs::last_write_time(file, vanished).time_since_epoch().count());
}

Source source_of_file(const fs::path& file) {
  return {.name = file.stem().string(), .path = file, .versions = {{1, {file, {}, stamp_of(file)}}}};
}

void apply_policy(const VersionPolicy& policy, std::map<int64_t, VersionFile>& versions) {
  if (const auto* latest = std::get_if<LatestVersions>(&policy)) {
    while (versions.size() > latest->count) versions.erase(versions.begin());
  } else if (const auto* specific = std::get_if<SpecificVersions>(&policy)) {
    std::erase_if(versions, [&](const auto& version) { return !specific->versions.contains(version.first); });
    if (versions.empty()) {
      refuse_config("version_policy asks for {}, and no such version has an ONNX file", join(specific->versions));
    }
  }
}

// Nothing where the folder holds no model.
std::optional<VersionFile> version_in(const fs::path& folder, const ModelConfig& config) {
  VersionFile version;
  if (!config.steps.empty()) return version;
  // Triton keeps a model with external data in a folder of the file's name.
  std::vector<fs::path> files{folder / config.filename, folder / config.filename / "model.onnx"};
  bool has_generator = false;
  if (is_file(folder / "tokenizer.json")) {
    version.text_folder = folder;
    files.push_back(folder / "onnx" / config.filename);
    for (const char* name : {"genai_config.json", "decoder_model_merged.onnx", "decoder_model.onnx"})
      has_generator = has_generator || is_file(folder / name) || is_file(folder / "onnx" / name);
  }
  if (const auto file = std::ranges::find_if(files, is_file); file != files.end()) version.path = *file;
  if (version.path.empty() && !has_generator) return std::nullopt;
  for (const fs::path& watched : {folder, folder / config.filename, folder / "onnx"})
    version.stamp += join(children_of(watched), " ", stamp_of);
  return version;
}

// False if the folder is not a model's.
bool add_model_folder(const fs::path& folder, Listing& listing) {
  std::map<int64_t, fs::path> folders;
  for (const fs::path& child : children_of(folder)) {
    if (const std::optional<int64_t> version = version_of(child)) folders.emplace(*version, child);
  }
  const bool has_versions = !folders.empty();
  const bool has_config = is_file(folder / "config.pbtxt");
  if (!has_versions && !has_config && !is_file(folder / "tokenizer.json")) return false;
  // As a model of the hub is laid out. Git keeps no empty folder, which is all that an ensemble's version is.
  if (!has_versions) folders.emplace(1, folder);
  Source source{.name = folder.filename().string(), .path = folder};
  try {
    source.config = read_model_config(folder);
    for (const auto& [number, place] : folders) {
      const std::optional<VersionFile> version = version_in(place, source.config);
      if (version && (has_versions || version->path.empty() || !version->text_folder.empty()))
        source.versions.emplace(number, *version);
    }
    if (source.versions.empty()) {
      if (has_versions || has_config) listing.skipped.push_back(folder);
      return false;
    }
    apply_policy(source.config.version_policy, source.versions);
  } catch (const ConfigError& error) {
    if (!has_versions && std::ranges::count(children_of(folder), fs::path(".onnx"), &fs::path::extension) > 0)
      return false;
    source.refusal = error.what();
  }
  listing.sources.push_back(std::move(source));
  return true;
}

void add_path(const fs::path& path, Listing& listing) {
  if (is_file(path)) return listing.sources.push_back(source_of_file(path));
  std::error_code error;
  list_folder(path, error);
  if (error) {
    fail(ErrorKind::File, "cannot read {}: {}", quote(path.string()), error.message());
  }
  const fs::path whole = fs::absolute(path).lexically_normal();
  if (add_model_folder(whole.has_filename() ? whole : whole.parent_path(), listing)) return;
  for (const fs::path& child : children_of(path)) {
    if (!is_file(child)) {
      add_model_folder(child, listing);
    } else if (child.extension() == ".onnx") {
      listing.sources.push_back(source_of_file(child));
    }
  }
}

void add_argument(const std::string& argument, Listing& listing) {
  const size_t equals = argument.find('=');
  if (std::error_code missing; equals == 0 || equals >= argument.find('/') || fs::exists(argument, missing))
    return add_path(argument, listing);
  const size_t before = listing.sources.size();
  add_path(argument.substr(equals + 1), listing);
  if (listing.sources.size() != before + 1)
    fail(ErrorKind::InvalidArgument, "{} names one model, and the path has {}", quote(argument),
         listing.sources.size() - before);
  listing.sources.back().name = argument.substr(0, equals);
}

}  // namespace

Listing list_sources(const std::vector<std::string>& paths) {
  Listing listing;
  for (const std::string& path : paths) add_argument(path, listing);
  std::vector<Source>& sources = listing.sources;
  std::ranges::sort(sources, {}, &Source::name);
  if (const auto twin = std::ranges::adjacent_find(sources, {}, &Source::name); twin != sources.end()) {
    fail(ErrorKind::InvalidArgument, "{} and {} would both be served as {}; give each a name of its own",
         quote(twin[0].path.string()), quote(twin[1].path.string()), quote(twin->name));
  }
  return listing;
}

}  // namespace lw::server
