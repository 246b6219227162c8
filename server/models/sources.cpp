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
  return {.name = file.stem().string(), .path = file, .versions = {{1, {file, stamp_of(file)}}}};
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

// False if the folder is not a model's.
bool add_model_folder(const fs::path& folder, Listing& listing) {
  std::vector<fs::path> children = children_of(folder);
  std::erase_if(children, [](const fs::path& child) { return !version_of(child); });
  if (children.empty()) {
    if (is_file(folder / "config.pbtxt")) listing.skipped.push_back(folder);
    return false;
  }
  Source source{.name = folder.filename().string(), .path = folder};
  try {
    source.config = read_model_config(folder);
    for (const fs::path& child : children) {
      // Triton keeps a model with external data in a folder of the file's name.
      for (const fs::path& file : {child / source.config.filename, child / source.config.filename / "model.onnx"}) {
        if (is_file(file)) source.versions.emplace(*version_of(child), VersionFile{file});
      }
    }
    if (source.versions.empty()) {
      listing.skipped.push_back(folder);
      return false;
    }
    apply_policy(source.config.version_policy, source.versions);
  } catch (const ConfigError& error) {
    source.refusal = error.what();
  }
  for (auto& [version, file] : source.versions) file.stamp = join(children_of(file.path.parent_path()), " ", stamp_of);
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

}  // namespace

Listing list_sources(const std::vector<std::string>& paths) {
  Listing listing;
  for (const std::string& path : paths) add_path(path, listing);
  std::vector<Source>& sources = listing.sources;
  std::ranges::sort(sources, {}, &Source::name);
  if (const auto twin = std::ranges::adjacent_find(sources, {}, &Source::name); twin != sources.end()) {
    fail(ErrorKind::InvalidArgument, "{} and {} would both be served as {}; give each a name of its own",
         quote(twin[0].path.string()), quote(twin[1].path.string()), quote(twin->name));
  }
  return listing;
}

}  // namespace lw::server
